// Package kubernetes owns the store of a cluster: the Kubernetes API, and a copy of it in memory that serves every read.
package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/store/internal/cache"
)

// Options says what a Store holds.
type Options struct {
	// Kinds are held in every namespace, and the default is all. Objects of other kinds read as missing, and cannot be written.
	Kinds []v1alpha1.Kind
	// SecretSelector, unless nil, hides the Secrets whose labels it does not match. They never reach the process.
	SecretSelector labels.Selector
	Logger         *slog.Logger
}

// Store is a store.Store on the Kubernetes API. Only what the API server reports changes its cache, so each kind goes
// through the states that it has there, in order. A write returns once the cache has caught up with it.
//
// It needs the rights to list and watch what it holds, to create, patch and delete what it writes, to update the
// status of that, and to create and patch events.
type Store struct {
	cache.View
	cache  *cache.Cache
	client client.WithWatch
	log    *slog.Logger
	feeds  map[v1alpha1.Kind]*feed
	events *recorder
	// life ends the feeds, the recorder and every wait for them.
	life context.Context

	// publishing keeps the watchers' changes in the order in which the cache took them.
	publishing sync.Mutex
}

var _ store.Store = (*Store)(nil)

// Open returns a store that holds the present state of its kinds, and follows them until ctx ends. After an error,
// end ctx.
func Open(ctx context.Context, config *rest.Config, options Options) (*Store, error) {
	api, err := newClient(config)
	if err != nil {
		return nil, fmt.Errorf("make a client for %s: %w", config.Host, err)
	}
	objects := cache.New()
	s := &Store{View: objects, cache: objects, client: api, feeds: map[v1alpha1.Kind]*feed{}, log: cmp.Or(options.Logger, slog.Default()), life: ctx}
	if options.Kinds == nil {
		options.Kinds = v1alpha1.Kinds
	}
	for _, kind := range options.Kinds {
		s.feeds[kind] = newFeed(s, kind, options.SecretSelector)
	}
	if err := s.eachFeed(ctx, (*feed).start); err != nil {
		return nil, err
	}
	s.events = newRecorder(ctx, api, s.log)
	return s, nil
}

// Refresh returns once the cache holds every write that anyone had finished before the call. A new leader calls it
// before it acts, since it may not yet have heard of all that the last one did.
func (s *Store) Refresh(ctx context.Context) error { return s.eachFeed(ctx, (*feed).list) }

// Sync is Refresh for the objects that keys cover, where an empty namespace or name covers all. It reads only their metadata.
func (s *Store) Sync(ctx context.Context, keys []store.Key) error {
	var group errgroup.Group
	group.SetLimit(parallelRequests)
	for _, key := range keys {
		group.Go(func() error { return s.feeds[key.Kind].sync(ctx, key) })
	}
	return group.Wait()
}

// HiddenSecret returns a Secret that the SecretSelector hides, with its metadata alone, or nil if there is no such Secret.
func (s *Store) HiddenSecret(ctx context.Context, key store.Key) (v1alpha1.Object, error) {
	f := s.feeds[v1alpha1.KindSecret]
	found, err := f.listMetadata(ctx, key, client.ListOptions{})
	if err != nil || len(found.Items) == 0 || s.Get(key) != nil {
		return nil, err
	}
	secret := key.Kind.New().(*corev1.Secret)
	secret.ObjectMeta = found.Items[0].ObjectMeta
	return secret, nil
}

func (s *Store) eachFeed(ctx context.Context, do func(*feed, context.Context) error) error {
	var group errgroup.Group
	for _, f := range s.feeds {
		group.Go(func() error { return do(f, ctx) })
	}
	return group.Wait()
}

// newClient knows its kinds without discovery, and leaves it to the API server to limit its rate: a push writes the
// status of every actor at once.
func newClient(config *rest.Config) (client.WithWatch, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter = -1, nil
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, v1alpha1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		return nil, err
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Event"), meta.RESTScopeNamespace)
	for _, kind := range v1alpha1.Kinds {
		gvk := kind.GroupVersionKind()
		gv := gvk.GroupVersion()
		mapper.AddSpecific(gvk, gv.WithResource(kind.Plural()), gv.WithResource(kind.Singular()), meta.RESTScopeNamespace)
	}
	return client.NewWithWatch(config, client.Options{Scheme: scheme, Mapper: mapper, FieldOwner: component})
}
