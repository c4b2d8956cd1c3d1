package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/store"
)

const (
	// watchSeconds bounds how long a watch can be silently dead.
	watchSeconds = 300
	// watchLag is how long a write waits for the watch before it lists instead.
	watchLag = 2 * time.Second

	firstRetry, lastRetry = 100 * time.Millisecond, 5 * time.Second

	// helmRelease is the type of Secret that holds a whole chart, and never a credential.
	helmRelease = "helm.sh/release.v1"
)

// feed keeps one scope of the cache current. It takes the place of an informer, which can neither say how far its
// handlers have come nor be made to catch up, and which stops for good at one object that it cannot decode.
type feed struct {
	store   *Store
	scope   Scope
	options client.ListOptions
	lists   singleflight.Group

	// These are guarded by store.publishing. version is the resourceVersion that the cache has reached, and advanced is
	// closed and replaced when that grows.
	version  uint64
	advanced chan struct{}
}

func newFeed(s *Store, scope Scope, secrets labels.Selector) *feed {
	f := &feed{store: s, scope: scope, options: client.ListOptions{Namespace: scope.Namespace}, advanced: make(chan struct{})}
	if scope.Kind == v1alpha1.KindSecret {
		f.options.LabelSelector = secrets
		f.options.FieldSelector = fields.OneTermNotEqualSelector("type", helmRelease)
	}
	if scope.Name != "" {
		f.options.FieldSelector = fields.OneTermEqualSelector("metadata.name", scope.Name)
	}
	return f
}

// versionOf reads a resourceVersion, which grows with each write of one resource.
func versionOf(resourceVersion string) uint64 {
	version, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return version
}

func (f *feed) newList() *unstructured.UnstructuredList {
	list := new(unstructured.UnstructuredList)
	list.SetGroupVersionKind(f.scope.Kind.NewList().GetObjectKind().GroupVersionKind())
	return list
}

// read is list that takes only the right to get, where that is enough.
func (f *feed) read(ctx context.Context) error {
	if f.scope.Name == "" || f.options.LabelSelector != nil {
		return f.list(ctx)
	}
	raw := new(unstructured.Unstructured)
	raw.SetGroupVersionKind(f.scope.Kind.GroupVersionKind())
	err := f.store.client.Get(ctx, client.ObjectKey{Namespace: f.scope.Namespace, Name: f.scope.Name}, raw)
	if err == nil {
		f.observe(watch.Added, raw)
	}
	if apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) {
		return nil
	}
	return f.explain("get", err)
}

// list makes the cache agree with a consistent read of the whole scope.
func (f *feed) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, options := f.newList(), f.options
	if err := f.store.client.List(ctx, list, &options); err != nil {
		return f.explain("list", err)
	}
	listed := make(map[store.Key]v1alpha1.Object, len(list.Items))
	for i := range list.Items {
		listed[f.keyOf(&list.Items[i])] = f.decode(&list.Items[i])
	}
	f.advance(list.GetResourceVersion(), func() (changes []store.Change) {
		for _, old := range f.store.List(f.scope.Kind, f.scope.Namespace) {
			if key := store.KeyOf(old); f.scope.holds(key) && listed[key] == nil {
				changes = append(changes, store.Change{Old: old})
			}
		}
		for key, obj := range listed {
			if obj != nil {
				changes = append(changes, difference(f.store.Get(key), obj)...)
			}
		}
		return changes
	})
	return nil
}

func (f *feed) explain(verb string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsNotFound(err):
		return fmt.Errorf("the cluster does not serve %s: install Sluice's Helm chart, or apply its CRDs", f.scope.Kind.GroupResource())
	}
	return fmt.Errorf("%s %s: %w", verb, f.scope.Kind.Plural(), err)
}

// start lists, and returns once a watch is open, so that a missing right is the caller's error.
func (f *feed) start(ctx context.Context) error {
	if err := f.list(ctx); err != nil {
		return err
	}
	w, err := f.watch(ctx)
	if err == nil {
		go f.follow(ctx, w)
	}
	return err
}

func (f *feed) watch(ctx context.Context) (watch.Interface, error) {
	version, _ := f.position()
	options := f.options
	options.Raw = &metav1.ListOptions{
		ResourceVersion: strconv.FormatUint(version, 10), AllowWatchBookmarks: true, TimeoutSeconds: new(int64(watchSeconds)),
	}
	w, err := f.store.client.Watch(ctx, f.newList(), &options)
	return w, f.explain("watch", err)
}

// follow renews a watch that ends, and lists again after one that fails.
func (f *feed) follow(ctx context.Context, w watch.Interface) {
	for delay := firstRetry; ; {
		err := f.drain(w)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(delay/2 + rand.N(delay/2)):
			}
			if err != nil {
				if !apierrors.IsResourceExpired(err) {
					f.store.log.Warn("the cache is falling behind", "kind", f.scope.Kind, "error", err)
				}
				delay = min(2*delay, lastRetry)
				if err = f.list(ctx); err != nil {
					continue
				}
			}
			if w, err = f.watch(ctx); err == nil {
				break
			}
		}
		delay = firstRetry
	}
}

func (f *feed) drain(w watch.Interface) error {
	defer w.Stop()
	for event := range w.ResultChan() {
		raw, ok := event.Object.(*unstructured.Unstructured)
		if event.Type == watch.Error || !ok {
			return apierrors.FromObject(event.Object)
		}
		f.observe(event.Type, raw)
	}
	return nil
}

func (f *feed) observe(what watch.EventType, raw *unstructured.Unstructured) {
	var obj v1alpha1.Object
	if what == watch.Added || what == watch.Modified {
		obj = f.decode(raw)
	}
	// A bookmark has no name, and so changes nothing.
	f.advance(raw.GetResourceVersion(), func() []store.Change { return difference(f.store.Get(f.keyOf(raw)), obj) })
}

func (f *feed) keyOf(raw *unstructured.Unstructured) store.Key {
	return store.Key{Kind: f.scope.Kind, Namespace: raw.GetNamespace(), Name: raw.GetName()}
}

// decode returns nil for an object that does not fit its Go type. It then counts as missing, and so grants nothing.
func (f *feed) decode(raw *unstructured.Unstructured) v1alpha1.Object {
	obj := f.scope.Kind.New()
	raw.SetManagedFields(nil)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, obj); err != nil {
		f.store.log.Error("ignoring an object that cannot be read", "namespace", raw.GetNamespace(), "object", f.keyOf(raw).String(), "error", err)
		return nil
	}
	return obj
}

// difference returns the changes that lead from old to next, either of which may be nil.
func difference(old, next v1alpha1.Object) []store.Change {
	switch {
	case old == nil && next == nil:
		return nil
	case old == nil || next == nil:
		return []store.Change{{Old: old, New: next}}
	case old.GetUID() != next.GetUID():
		return []store.Change{{Old: old}, {New: next}}
	case old.GetResourceVersion() == next.GetResourceVersion():
		return nil
	}
	return []store.Change{{Old: old, New: next}}
}

// advance publishes the changes that bring the cache to a resourceVersion, unless it is already past that.
func (f *feed) advance(resourceVersion string, changes func() []store.Change) {
	f.store.publishing.Lock()
	defer f.store.publishing.Unlock()
	version := versionOf(resourceVersion)
	if version <= f.version {
		return
	}
	all := changes()
	f.store.cache.Publish(all)
	f.store.cache.Notify(all)
	f.version = version
	close(f.advanced)
	f.advanced = make(chan struct{})
}

func (f *feed) position() (version uint64, advanced <-chan struct{}) {
	f.store.publishing.Lock()
	defer f.store.publishing.Unlock()
	return f.version, f.advanced
}

// await returns once the cache shows something that the API server has already done. shown gets the cache's version.
func (f *feed) await(ctx context.Context, shown func(version uint64) bool) error {
	lag := time.NewTicker(watchLag)
	defer lag.Stop()
	var listErr error
	for lists := 0; ; {
		version, advanced := f.position()
		// A list that was shared may have begun before the write. The one after it did not.
		if shown(version) || lists == 2 {
			return nil
		}
		select {
		case <-advanced:
		case <-lag.C:
			if _, listErr, _ = f.lists.Do("", func() (any, error) { return nil, f.list(f.store.life) }); listErr == nil {
				lists++
			}
		case <-ctx.Done():
			return errors.Join(ctx.Err(), listErr)
		}
	}
}
