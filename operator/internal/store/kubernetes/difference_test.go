package kubernetes

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

func TestAReusedVersionOrGenerationHidesNoChange(t *testing.T) {
	actor := func(version string, generation, attempt int64) v1alpha1.Object {
		return &v1alpha1.Actor{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version, Generation: generation}, Spec: v1alpha1.ActorSpec{Attempt: attempt}}
	}
	secret := func(version, value string) v1alpha1.Object {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}, Data: map[string][]byte{"key": []byte(value)}}
	}
	assert.Empty(t, difference(actor("10", 2, 1), actor("10", 2, 1)))
	for name, want := range map[string]store.Change{
		"a later status":                 {Old: actor("10", 2, 1), New: actor("11", 2, 1)},
		"a later spec":                   {Old: actor("10", 2, 1), New: actor("11", 3, 2)},
		"a later Secret":                 {Old: secret("10", "a"), New: secret("11", "b")},
		"an earlier status":              {Old: actor("10", 2, 1), New: actor("9", 2, 1), Restored: true},
		"another spec of one generation": {Old: actor("10", 2, 1), New: actor("11", 2, 2), Restored: true},
		"another value of one version":   {Old: secret("10", "a"), New: secret("10", "b"), Restored: true},
	} {
		assert.Equal(t, []store.Change{want}, difference(want.Old, want.New), name)
	}
}
