package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/internal/snapshotkey"
)

const (
	snapshotKeySecret = "sluice-snapshot-key"
	snapshotKeyField  = "snapshot.key"
	// usedKeyAnnotation has the ID of the key that last encrypted. It is on the roots' Secret, so that it is restored with
	// the installation's identity.
	usedKeyAnnotation = "sluice.dev/snapshot-key"
	// encryptsAnnotation is on the pod of every pool's worker but those of the first release.
	encryptsAnnotation = "sluice.dev/encrypts"
)

// snapshotKeys is the Secret with the keys of the snapshot store.
type snapshotKeys struct {
	objects   objectAPI
	namespace string
	// supplied names the user's own Secret, which is never made here, or is empty.
	supplied string
}

// load reads the keys, makes the first if the installation has never had one, and records which of them encrypts. Replicas
// that race get the same.
func (k snapshotKeys) load(ctx context.Context) (ring snapshotkey.Ring, err error) {
	name := cmp.Or(k.supplied, snapshotKeySecret)
	defer func() {
		if err != nil {
			err = fmt.Errorf("the snapshot key, %s in Secret/%s in namespace %s: %w", snapshotKeyField, name, k.namespace, err)
		}
	}()
	// The record is written after the key, so in this order a key that another replica is making does not seem lost.
	roots, err := k.objects.findSecret(ctx, k.namespace, rootsSecret)
	if err != nil {
		return nil, err
	}
	if roots == nil {
		return nil, fmt.Errorf("read Secret/%s: %w", rootsSecret, errNoRoots)
	}
	if ring, err = k.read(ctx, name); err != nil {
		return nil, err
	}
	used := roots.Annotations[usedKeyAnnotation]
	if err := ring.CheckUsed(used); err != nil {
		return nil, fmt.Errorf("%w. If the key is lost for good, run `kubectl -n %s annotate secret %s %s-` to go on without those snapshots",
			err, k.namespace, rootsSecret, usedKeyAnnotation)
	}
	if len(ring) == 0 {
		if ring, err = k.create(ctx); err != nil {
			return nil, err
		}
	}
	if id := ring[0].ID.String(); id != used {
		recorded := roots.DeepCopy()
		metav1.SetMetaDataAnnotation(&recorded.ObjectMeta, usedKeyAnnotation, id)
		if err := k.objects.cached.Patch(ctx, recorded, client.MergeFrom(roots)); err != nil {
			return nil, fmt.Errorf("record its ID on Secret/%s: %w", rootsSecret, err)
		}
	}
	return ring, nil
}

// read returns no keys if the Secret is missing.
func (k snapshotKeys) read(ctx context.Context, name string) (snapshotkey.Ring, error) {
	secret, err := k.objects.findSecret(ctx, k.namespace, name)
	if secret == nil {
		return nil, err
	}
	return snapshotkey.Parse(secret.Data[snapshotKeyField])
}

func (k snapshotKeys) create(ctx context.Context) (snapshotkey.Ring, error) {
	if k.supplied != "" {
		return nil, errors.New("it does not exist: create it, or unset snapshotStore.keySecret")
	}
	ring := snapshotkey.New()
	err := k.objects.cached.Create(ctx, &corev1.Secret{
		ObjectMeta: ownMeta(k.namespace, snapshotKeySecret), Data: map[string][]byte{snapshotKeyField: ring.Text()},
	})
	if !apierrors.IsAlreadyExists(err) {
		return ring, err
	}
	if ring, err = k.read(ctx, snapshotKeySecret); err == nil && len(ring) == 0 {
		err = errors.New("it was deleted while it was being made")
	}
	return ring, err
}
