package cluster

import (
	"context"
	"crypto/ed25519"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/egress/model"
)

const callerKeySecret = "sluice-caller-key"

// loadCallerKey returns the key that signs the identities of model calls, and makes it if it is missing. Replicas that
// race get the same one.
func loadCallerKey(ctx context.Context, objects objectAPI, namespace string) (key ed25519.PrivateKey, err error) {
	secret := &corev1.Secret{ObjectMeta: ownMeta(namespace, callerKeySecret), Immutable: new(true)}
	name := client.ObjectKeyFromObject(secret)
	if err = objects.live.Get(ctx, name, secret); apierrors.IsNotFound(err) {
		var data []byte
		if data, err = model.NewKeyPEM(); err == nil {
			secret.Data = map[string][]byte{pemKey: data}
			err = objects.cached.Create(ctx, secret)
		}
		if apierrors.IsAlreadyExists(err) {
			secret = &corev1.Secret{}
			err = objects.live.Get(ctx, name, secret)
		}
	}
	if err == nil {
		key, err = model.ParseKeyPEM(secret.Data[pemKey])
	}
	if err != nil {
		return nil, fmt.Errorf("load %s from Secret/%s in namespace %s: %w", pemKey, callerKeySecret, namespace, err)
	}
	return key, nil
}
