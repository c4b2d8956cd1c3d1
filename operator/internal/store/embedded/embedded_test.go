package embedded

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

func open(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func fresh(t *testing.T) (*Store, string) {
	path := filepath.Join(t.TempDir(), "state", "store.db")
	return open(t, path), path
}

func named(name string) *v1alpha1.Actor {
	return &v1alpha1.Actor{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

func create(t *testing.T, s *Store, actor *v1alpha1.Actor) *v1alpha1.Actor {
	t.Helper()
	created, err := s.Create(t.Context(), actor)
	require.NoError(t, err)
	return created.(*v1alpha1.Actor).DeepCopy()
}

func commits(t *testing.T, s *Store) (id int) {
	require.NoError(t, s.db.View(func(tx *bbolt.Tx) error { id = tx.ID(); return nil }))
	return id
}

func TestSpecAndStatusAreSeparateWrites(t *testing.T) {
	s, _ := fresh(t)
	edited := create(t, s, named("a"))
	edited.Spec.State, edited.Status.Phase = v1alpha1.StateSuspended, v1alpha1.ActorFailed
	written, err := s.UpdateStatus(t.Context(), edited)
	require.NoError(t, err)
	assert.Empty(t, written.(*v1alpha1.Actor).Spec.State)
	assert.EqualValues(t, 1, written.GetGeneration())

	_, err = s.Update(t.Context(), edited)
	assert.True(t, apierrors.IsConflict(err))
	edited.ResourceVersion, edited.Status.Phase = written.GetResourceVersion(), v1alpha1.ActorRunning
	written, err = s.Update(t.Context(), edited)
	require.NoError(t, err)
	assert.Equal(t, v1alpha1.ActorFailed, written.(*v1alpha1.Actor).Status.Phase)
	assert.EqualValues(t, 2, written.GetGeneration())
}

func TestWriteThatChangesNothingIsNoWrite(t *testing.T) {
	s, _ := fresh(t)
	actor := create(t, s, named("a"))
	before := commits(t, s)
	defer s.Watch(func(store.Change) { t.Error("a watcher was told of a change") })()
	_, err := s.Update(t.Context(), actor)
	require.NoError(t, err)
	_, err = s.UpdateStatus(t.Context(), actor)
	require.NoError(t, err)
	assert.Equal(t, before, commits(t, s))
}

func TestFinalizerHoldsAnObjectAndItsIndexEntries(t *testing.T) {
	s, _ := fresh(t)
	held := named("a")
	store.Hold(held)
	actor, err := store.MutateStatus(t.Context(), s, create(t, s, held), func(a *v1alpha1.Actor) { a.Status.Snapshot = "one" })
	require.NoError(t, err)
	key := store.KeyOf(actor)
	assert.True(t, apierrors.IsNotFound(s.Delete(t.Context(), key, "another")))
	require.NoError(t, s.Delete(t.Context(), key, actor.UID))
	assert.NotNil(t, s.Get(key).GetDeletionTimestamp())
	assert.Equal(t, 1, s.Count(store.WithSnapshot("one")))

	_, err = store.Mutate(t.Context(), s, actor, store.Unhold)
	require.NoError(t, err)
	assert.Nil(t, s.Get(key))
	assert.Zero(t, s.Count(store.WithSnapshot("one")))
	assert.NotEqual(t, actor.UID, create(t, s, named("a")).UID)
}

func TestApplyIsAtomic(t *testing.T) {
	s, _ := fresh(t)
	create(t, s, named("taken"))
	_, err := s.Apply(t.Context(), []v1alpha1.Object{named("new"), named("taken")})
	assert.True(t, apierrors.IsAlreadyExists(err))
	assert.Len(t, s.List(v1alpha1.KindActor, ""), 1)
}

func TestFailedCommitLeavesNoTrace(t *testing.T) {
	s, _ := fresh(t)
	_, err := s.Create(t.Context(), named(strings.Repeat("a", bbolt.MaxKeySize)))
	require.ErrorContains(t, err, "write to the store")
	assert.Empty(t, s.List(v1alpha1.KindActor, ""))
	create(t, s, named("a"))
}

func TestRequestsOfABatchShareACommitAndFailAlone(t *testing.T) {
	s, _ := fresh(t)
	before := commits(t, s)
	var batch []*request
	for _, name := range []string{"a", "a", "b"} {
		batch = append(batch, &request{steps: []step{{store.KeyOf(named(name)), creation(named(name))}}, done: make(chan struct{})})
	}
	s.commit(batch)
	assert.True(t, apierrors.IsAlreadyExists(batch[1].err))
	assert.Len(t, s.List(v1alpha1.KindActor, ""), 2)
	assert.Equal(t, before+1, commits(t, s))
}

func TestConcurrentMutationsAllCount(t *testing.T) {
	s, _ := fresh(t)
	actor := create(t, s, named("a"))
	var group errgroup.Group
	for range 30 {
		group.Go(func() error {
			_, err := store.Mutate(t.Context(), s, actor, func(a *v1alpha1.Actor) { a.Spec.Attempt++ })
			return err
		})
	}
	require.NoError(t, group.Wait())
	assert.EqualValues(t, 30, store.Get[*v1alpha1.Actor](s, store.KeyOf(actor)).Spec.Attempt)
}

func TestObjectsVersionsAndEventsSurviveReopening(t *testing.T) {
	s, path := fresh(t)
	kept, gone := create(t, s, named("kept")), create(t, s, named("gone"))
	for i := range 2 * (eventsPerObject + 5) {
		s.Record(kept, "Normal", "Tested", fmt.Sprint(i/2))
		s.Record(gone, "Normal", "Tested", "")
	}
	require.NoError(t, s.Delete(t.Context(), store.KeyOf(gone), gone.UID))
	s.Record(kept, "Normal", "Tested", "last")
	require.NoError(t, s.Close())
	_, err := s.Create(t.Context(), named("late"))
	assert.ErrorIs(t, err, ErrClosed)

	require.NoError(t, os.Chmod(path, 0o644))
	s = open(t, path)
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode().Perm())
	assert.Equal(t, 1, s.Count(store.WithUID(kept.UID)))
	assert.NotContains(t, []string{kept.ResourceVersion, gone.ResourceVersion}, create(t, s, named("gone")).ResourceVersion)
	events, err := s.Events(t.Context(), kept)
	require.NoError(t, err)
	require.Len(t, events, eventsPerObject)
	assert.Equal(t, 2, events[0].Count)
	assert.Equal(t, "last", events[eventsPerObject-1].Message)
	assert.Len(t, s.events.byUID, 1)
}

func TestSecondOpenerIsRefused(t *testing.T) {
	_, path := fresh(t)
	_, err := Open(path)
	assert.ErrorIs(t, err, ErrLocked)
}

func TestUnreadableFilesAreRefusedAndLeftUntouched(t *testing.T) {
	s, path := fresh(t)
	require.NoError(t, s.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, []byte("99")) }))
	require.NoError(t, s.Close())
	newer, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, c := range []struct {
		content []byte
		message string
	}{
		{newer, "format version 99"},
		{newer[:2*os.Getpagesize()], "damaged"},
		{[]byte(strings.Repeat("not a store", 2000)), "damaged"},
	} {
		require.NoError(t, os.WriteFile(path, c.content, 0o600))
		_, err := Open(path)
		assert.ErrorContains(t, err, c.message)
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, c.content, after)
	}
}
