package v1alpha1_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

func TestEveryKindHasItsOwnGoType(t *testing.T) {
	for _, kind := range v1alpha1.Kinds {
		kind.New().SetName("changed")
		assert.Empty(t, kind.New().GetName())
		assert.Equal(t, kind, v1alpha1.KindOf(kind.New()))
		assert.EqualValues(t, kind+"List", kind.NewList().GetObjectKind().GroupVersionKind().Kind)
	}
	// A foreign type with the name of a kind.
	type Actor struct{ corev1.Pod }
	for _, foreign := range []v1alpha1.Object{nil, &corev1.Pod{}, &Actor{}} {
		assert.Empty(t, v1alpha1.KindOf(foreign))
	}
	assert.True(t, v1alpha1.Kind("Pod").New() == nil)
	assert.True(t, v1alpha1.Kind("Pod").NewList() == nil)
}
