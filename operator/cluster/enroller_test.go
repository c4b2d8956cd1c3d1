package cluster

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

// accounts is an API server that has these ServiceAccounts, and takes each token for the NAMESPACE:NAME of a pod's account.
type accounts struct {
	client.Client
	byName map[string]metav1.ObjectMeta
}

func (accounts) Create(_ context.Context, obj client.Object, _ ...client.CreateOption) error {
	review := obj.(*authenticationv1.TokenReview)
	review.Status = authenticationv1.TokenReviewStatus{Authenticated: true, Audiences: review.Spec.Audiences, User: authenticationv1.UserInfo{
		Username: "system:serviceaccount:" + review.Spec.Token,
		Extra: map[string]authenticationv1.ExtraValue{
			"authentication.kubernetes.io/pod-name": {"pod"}, "authentication.kubernetes.io/pod-uid": {"u1"},
		},
	}}
	return nil
}

func (a accounts) Get(_ context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	meta, ok := a.byName[key.Name]
	if !ok {
		return apierrors.NewNotFound(corev1.Resource("serviceaccounts"), key.Name)
	}
	obj.(*corev1.ServiceAccount).ObjectMeta = meta
	return nil
}

func TestAModelGatewaysAccountEarnsTheNameOfThatGatewayAlone(t *testing.T) {
	made := (&gatewayHost{namespace: "own"}).meta(store.Key{Namespace: "team", Name: "models"})
	e := enroller{namespace: "own", api: accounts{byName: map[string]metav1.ObjectMeta{
		made.Name: made, "same-labels": {Name: "same-labels", Labels: made.Labels}, operatorName: ownMeta("own", operatorName),
	}}}

	id, err := e.identify(t.Context(), "own:"+made.Name)
	require.NoError(t, err)
	assert.Equal(t, pki.Identity{
		Role: pki.ModelGateway, Namespace: "own", Name: "pod", UID: "u1", DNSNames: []string{"models.team.models.sluice.internal"},
	}, id)
	for _, account := range []string{"team:" + made.Name, "team:sluice-worker", "own:same-labels", "own:" + operatorName, "own:default"} {
		_, err := e.identify(t.Context(), account)
		assert.ErrorContains(t, err, "none of Sluice's ServiceAccounts", account)
	}
}

func TestOnlyAPoolsAccountIsTakenForAPoolsWorker(t *testing.T) {
	for account, pool := range map[string]bool{"sluice-worker": true, "sluice-node": false, routerName: false} {
		id, err := enroller{namespace: "own", api: accounts{}}.identify(t.Context(), "own:"+account)
		require.NoError(t, err)
		assert.Equal(t, pool, id.Pool, account)
	}
}
