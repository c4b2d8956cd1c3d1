package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

func TestAGatewayWhoseNameCollidesLeavesTheOthersObjectsAlone(t *testing.T) {
	host := &gatewayHost{namespace: "system", template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{}}}}}
	rival := &v1alpha1.ModelGateway{ObjectMeta: metav1.ObjectMeta{Namespace: "rival", Name: "models"}}
	theirs := host.meta(store.KeyOf(rival))
	theirs.Labels[gatewayNamespaceLabel] = "team"
	api := fake.NewClientBuilder().WithObjects(&corev1.ServiceAccount{ObjectMeta: theirs}, &corev1.Secret{ObjectMeta: theirs}).Build()
	host.objects = objectAPI{cached: api, live: api}

	_, err := host.Serve(t.Context(), rival, nil)
	require.ErrorContains(t, err, "the same name as another gateway's")
	require.NoError(t, host.Remove(t.Context(), store.KeyOf(rival)))
	var secret corev1.Secret
	require.NoError(t, api.Get(t.Context(), client.ObjectKey{Namespace: theirs.Namespace, Name: theirs.Name}, &secret))
	assert.Equal(t, "team", secret.Labels[gatewayNamespaceLabel])
}
