package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// tokenAudience makes a token good for enrolment and for nothing else.
const tokenAudience = "sluice"

// enroller decides who gets a certificate.
type enroller struct {
	api       client.Client
	namespace string
}

// identify returns the pod that a token is bound to, in the role of its ServiceAccount. The API server refuses the
// token once that pod is gone.
func (e enroller) identify(ctx context.Context, token string) (id pki.Identity, err error) {
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{tokenAudience}}}
	if err := e.api.Create(ctx, review); err != nil {
		return pki.Identity{}, fmt.Errorf("review the token: %w", err)
	}
	if !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, tokenAudience) {
		return pki.Identity{}, errors.New("the token is not a valid one for the audience " + tokenAudience)
	}
	user := review.Status.User
	switch account, own := strings.CutPrefix(user.Username, "system:serviceaccount:"+e.namespace+":"); {
	case !own:
	case account == "sluice-worker", account == "sluice-node":
		id.Role, id.Pool = pki.Worker, account == "sluice-worker"
	case account == routerName:
		id.Role, id.DNSNames = pki.Router, serviceNames(routerName, e.namespace)
	default:
		if id, err = e.modelGateway(ctx, account); err != nil {
			return pki.Identity{}, err
		}
	}
	if id.Role == "" {
		return pki.Identity{}, fmt.Errorf("%s is none of Sluice's ServiceAccounts", user.Username)
	}
	id.Namespace = e.namespace
	id.Name = strings.Join(user.Extra["authentication.kubernetes.io/pod-name"], "")
	id.UID = strings.Join(user.Extra["authentication.kubernetes.io/pod-uid"], "")
	if id.Name == "" || id.UID == "" {
		return pki.Identity{}, errors.New("the token is not bound to a pod")
	}
	return id, nil
}

// modelGateway returns the role and the host name of the gateway that the operator made an account for. It returns no
// role for any other account. The host name holds the gateway's name and namespace, and is what workers check.
func (e enroller) modelGateway(ctx context.Context, name string) (pki.Identity, error) {
	var account corev1.ServiceAccount
	if err := e.api.Get(ctx, client.ObjectKey{Namespace: e.namespace, Name: name}, &account); client.IgnoreNotFound(err) != nil {
		return pki.Identity{}, fmt.Errorf("read ServiceAccount/%s: %w", name, err)
	}
	key := gatewayOf(&account)
	if key.Name == "" || gatewayObjectName(key) != name {
		return pki.Identity{}, nil
	}
	gateway := v1alpha1.ModelGateway{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	origin, err := url.Parse(gateway.Origin())
	if err != nil {
		return pki.Identity{}, fmt.Errorf("the host name of %s: %w", key, err)
	}
	return pki.Identity{Role: pki.ModelGateway, DNSNames: []string{origin.Hostname()}}, nil
}
