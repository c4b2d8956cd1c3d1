//go:build cluster

package cluster

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/internal/snapshotkey"
)

func TestAClusterMakesOneSnapshotKeyAndNeverReplacesItUnasked(t *testing.T) {
	c, ctx := startControlPlane(t), t.Context()
	c.storeAsReleased()
	c.replica("leader")
	made := snapshotKeys{objects: c.objects, namespace: system}
	supplied := snapshotKeys{objects: c.objects, namespace: system, supplied: "mine"}
	_, err := supplied.load(ctx)
	require.ErrorContains(t, err, "Secret/mine in namespace sluice-system: it does not exist: create it")

	var replicas errgroup.Group
	rings := make([]snapshotkey.Ring, 4)
	for i := range rings {
		replicas.Go(func() (err error) {
			rings[i], err = made.load(ctx)
			return err
		})
	}
	require.NoError(t, replicas.Wait())
	first := rings[0]
	assert.Equal(t, slices.Repeat(rings[:1], len(rings)), rings)

	require.NoError(t, c.admin.Delete(ctx, &corev1.Secret{ObjectMeta: ownMeta(system, snapshotKeySecret)}))
	_, err = made.load(ctx)
	require.ErrorContains(t, err, "it does not exist, and this installation's snapshots are encrypted under key "+first.String())

	second := snapshotkey.New()
	mine := &corev1.Secret{ObjectMeta: ownMeta(system, "mine"), Data: map[string][]byte{snapshotKeyField: second.Text()}}
	c.create(mine)
	_, err = supplied.load(ctx)
	require.ErrorContains(t, err, "it has only key "+second.String())
	for _, step := range []snapshotkey.Ring{slices.Concat(second, first), second} {
		mine.Data[snapshotKeyField] = step.Text()
		require.NoError(t, c.admin.Update(ctx, mine))
		got, err := supplied.load(ctx)
		require.NoError(t, err)
		assert.Equal(t, step, got)
	}

	giveUp := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"annotations": {"`+usedKeyAnnotation+`": null}}}`))
	require.NoError(t, c.admin.Patch(ctx, &corev1.Secret{ObjectMeta: ownMeta(system, rootsSecret)}, giveUp))
	fresh, err := made.load(ctx)
	require.NoError(t, err)
	assert.NotEqual(t, first, fresh)
}
