//go:build cluster

package kubernetes_test

import (
	"context"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/relist"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/store/kubernetes"
)

var actorsOnly = kubernetes.Options{Kinds: []v1alpha1.Kind{v1alpha1.KindActor}}

// restorable is an API server of one test's own, whose etcd can be saved and restored.
type restorable struct {
	*envtest.Environment
	t      *testing.T
	api    client.Client
	backup string
}

func newRestorable(t *testing.T) *restorable {
	r := &restorable{Environment: newServer(), t: t, backup: filepath.Join(t.TempDir(), "backup.db")}
	// With directories of their own, both programs keep their keys and data when they stop.
	r.ControlPlane.Etcd = &envtest.Etcd{DataDir: t.TempDir()}
	r.ControlPlane.GetAPIServer().CertDir = t.TempDir()
	// Without this, a stopping API server waits a minute for its watches.
	r.ControlPlane.GetAPIServer().Configure().Set("shutdown-watch-termination-grace-period", "1s")
	_, err := r.Start()
	t.Cleanup(func() { assert.NoError(t, r.Stop()) })
	require.NoError(t, err)
	r.api, err = client.New(r.Config, client.Options{})
	require.NoError(t, err)
	return r
}

func (r *restorable) etcdctl(args ...string) {
	output, err := exec.CommandContext(r.t.Context(), filepath.Join(tools, "etcdctl"), args...).CombinedOutput()
	require.NoError(r.t, err, "%s", output)
}

func (r *restorable) save() {
	r.etcdctl("--endpoints", r.ControlPlane.Etcd.URL.String(), "snapshot", "save", r.backup)
}

// restore follows Kubernetes' procedure: it stops the API server, restores etcd, and starts both at the same addresses.
func (r *restorable) restore() {
	server, old := r.ControlPlane.GetAPIServer(), r.ControlPlane.Etcd
	require.NoError(r.t, server.Stop())
	require.NoError(r.t, old.Stop())
	r.ControlPlane.Etcd = &envtest.Etcd{
		URL: old.URL, Path: old.Path, DataDir: filepath.Join(filepath.Dir(r.backup), "restored"), StartTimeout: patience, StopTimeout: patience,
	}
	r.etcdctl("snapshot", "restore", r.backup, "--data-dir", r.ControlPlane.Etcd.DataDir)
	require.NoError(r.t, r.ControlPlane.Etcd.Start())
	require.NoError(r.t, server.Start())
	eventually(r.t, func() bool { return r.api.List(r.t.Context(), &v1alpha1.ActorList{}) == nil })
}

// edit gives an actor a new generation, and returns its resourceVersion.
func (r *restorable) edit(name string, attempt int64) uint64 {
	actor := actorNamed(name)
	require.NoError(r.t, r.api.Get(r.t.Context(), client.ObjectKeyFromObject(actor), actor))
	actor.Spec.Attempt = attempt
	require.NoError(r.t, r.api.Update(r.t.Context(), actor))
	version, err := strconv.ParseUint(actor.ResourceVersion, 10, 64)
	require.NoError(r.t, err)
	return version
}

// delayed returns a client's settings, and a lock that holds back each of its new requests.
func delayed(config *rest.Config) (*rest.Config, sync.Locker) {
	config, gate := rest.CopyConfig(config), new(sync.RWMutex)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			gate.RLock()
			defer gate.RUnlock()
			return next.RoundTrip(req)
		})
	})
	return config, gate
}

// attempts maps each actor's name to its spec.attempt.
func attempts(objs []v1alpha1.Object) map[string]int64 {
	all := map[string]int64{}
	for _, obj := range objs {
		all[obj.GetName()] = obj.(*v1alpha1.Actor).Spec.Attempt
	}
	return all
}

func requireShown(t *testing.T, want map[string]int64, lists ...func() []v1alpha1.Object) {
	t.Helper()
	for i, list := range lists {
		require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Equal(c, want, attempts(list())) }, patience, 10*time.Millisecond, "cache %d", i)
	}
}

func listOf(s store.Store) func() []v1alpha1.Object {
	return func() []v1alpha1.Object { return s.List(v1alpha1.KindActor, ns) }
}

// informed lists actors from a cache that is made as those of the operator's pods and Services are.
func informed(t *testing.T, config *rest.Config) func() []v1alpha1.Object {
	informers, err := cache.New(config, cache.Options{Scheme: scheme.Scheme, NewInformer: relist.NewInformer})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, informers.Start(ctx)) })
	t.Cleanup(func() { cancel(); running.Wait() })
	return func() (objs []v1alpha1.Object) {
		var list v1alpha1.ActorList
		_ = informers.List(ctx, &list) // It is empty until the cache has started.
		for i := range list.Items {
			objs = append(objs, &list.Items[i])
		}
		return objs
	}
}

// watched records a store's changes, and returns the names of the objects whose spec its watchers were told has changed.
func watched(t *testing.T, s store.Store) func() []string {
	var mu sync.Mutex
	var names []string
	t.Cleanup(s.Watch(func(change store.Change) {
		mu.Lock()
		defer mu.Unlock()
		if change.SpecChanged() {
			names = append(names, change.Object().GetName())
		}
	}))
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Sorted(slices.Values(names))
	}
}

func TestARestoreOfEtcdReachesEveryCache(t *testing.T) {
	r := newRestorable(t)
	ctx := t.Context()
	for _, name := range []string{"busy", "deleted", "edited", "remade", "running", "same"} {
		require.NoError(t, r.api.Create(ctx, actorNamed(name)))
	}
	r.save()
	// client-go lists by itself after a watch that was short and brought nothing, so these follow the edits below.
	slow, gate := delayed(r.Config)
	promptInformer, lateInformer := informed(t, r.Config), informed(t, slow)
	want := map[string]int64{"busy": 0, "deleted": 0, "edited": 0, "remade": 0, "running": 0, "same": 0}
	requireShown(t, want, promptInformer, lateInformer)

	for _, name := range []string{"deleted", "remade"} {
		require.NoError(t, r.api.Delete(ctx, actorNamed(name)))
	}
	for _, name := range []string{"later", "remade"} {
		require.NoError(t, r.api.Create(ctx, actorNamed(name)))
	}
	running := actorNamed("running")
	require.NoError(t, r.api.Get(ctx, client.ObjectKeyFromObject(running), running))
	running.Status.Phase = v1alpha1.ActorRunning
	require.NoError(t, r.api.Status().Update(ctx, running))
	r.edit("edited", 1)
	// A starting API server writes a little, which must not make up for what the restore takes back.
	const edits = 200
	var lost uint64
	for attempt := range int64(edits) {
		lost = r.edit("busy", attempt+1)
	}

	// One store finds lower versions when it reconnects. Another is away until they have passed those that it knew. A
	// third never learns that its watch is dead.
	prompt, late := open(t, r.Config, actorsOnly), open(t, slow, actorsOnly)
	deaf := open(t, faultyWatches(r.Config, silence), actorsOnly)
	requireShown(t, map[string]int64{"busy": edits, "edited": 1, "later": 0, "remade": 0, "running": 0, "same": 0}, promptInformer, lateInformer)
	promptSaw, lateSaw := watched(t, prompt), watched(t, late)
	gate.Lock()
	reconnect := sync.OnceFunc(gate.Unlock)
	defer reconnect()
	r.restore()

	changed := []string{"busy", "deleted", "edited", "later", "remade", "remade", "running"}
	t.Run("a store shows the restored objects and tells its watchers", func(t *testing.T) {
		requireShown(t, want, listOf(prompt))
		eventually(t, func() bool { return slices.Equal(changed, promptSaw()) })
		assert.Empty(t, prompt.Get(store.KeyOf(running)).(*v1alpha1.Actor).Status.Phase)
	})
	t.Run("an informer shows them", func(t *testing.T) { requireShown(t, want, promptInformer) })
	t.Run("a write is in the cache when it returns", func(t *testing.T) {
		for name, s := range map[string]store.Store{"by-deaf": deaf, "by-prompt": prompt} {
			actor := create(t, s, actorNamed(name))
			want[name] = 0
			require.Equal(t, actor, s.Get(store.KeyOf(actor)), name)
			actor, err := store.Mutate(ctx, s, actor, func(a *v1alpha1.Actor) { a.Spec.Attempt = 7 })
			require.NoError(t, err)
			want[name] = 7
			require.Equal(t, actor, s.Get(store.KeyOf(actor)), name)
		}
		assert.Nil(t, deaf.Get(store.KeyOf(actorNamed("later"))))
	})
	t.Run("versions that have caught up hide nothing", func(t *testing.T) {
		require.Less(t, r.edit("edited", 2), lost)
		want["edited"] = 2 // This is another second generation than the one that the late store holds.
		for want["busy"] = 2 * edits; r.edit("busy", want["busy"]) <= lost; {
			want["busy"]++
		}
		reconnect()
		requireShown(t, want, listOf(late), listOf(prompt), lateInformer, promptInformer)
		changed = slices.Insert(changed, 1, "by-deaf", "by-prompt")
		eventually(t, func() bool { return slices.Equal(changed, lateSaw()) })
	})
}
