package cluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

const (
	// allowedFor is how long a revoked token or role goes on working, and refusedFor how long a new one may not.
	allowedFor = 10 * time.Second
	refusedFor = time.Second

	maxVerdicts   = 1 << 14
	reviewTimeout = 10 * time.Second
	// maxReviews keeps callers without a good token from flooding the API server through the router.
	maxReviews = 32
)

// access asks the API server who may send requests to an actor.
type access struct {
	api      client.Writer
	verdicts *cache.LRUExpireCache
	reviews  *semaphore.Weighted
}

type question struct {
	token [sha256.Size]byte
	actor store.Key
	verb  string
}

// verdict has no refusal for a caller who is allowed.
type verdict struct{ refusal error }

func newAccess(api client.Writer) *access {
	return &access{api: api, verdicts: cache.NewLRUExpireCache(maxVerdicts), reviews: semaphore.NewWeighted(maxReviews)}
}

// admit is router.Config.Admit.
func (a *access) admit(req *http.Request, token string, actor store.Key) error {
	if token == "" {
		return apierrors.NewUnauthorized("send a Kubernetes token as `Sluice-Authorization: Bearer TOKEN`")
	}
	asked := question{token: sha256.Sum256([]byte(token)), actor: actor, verb: verbOf(req)}
	if known, ok := a.verdicts.Get(asked); ok {
		return known.(verdict).refusal
	}
	ctx, cancel := context.WithTimeout(req.Context(), reviewTimeout)
	defer cancel()
	if err := a.reviews.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.reviews.Release(1)
	answer, err := a.review(ctx, token, asked)
	if err != nil {
		// Not wrapped: a refusal of the router's own request is no verdict on its caller.
		return fmt.Errorf("the API server could not be asked: %s", err.Error())
	}
	lifetime := allowedFor
	if answer.refusal != nil {
		lifetime = refusedFor
	}
	a.verdicts.Add(asked, answer, lifetime)
	return answer.refusal
}

func (a *access) review(ctx context.Context, token string, asked question) (verdict, error) {
	who := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	if err := a.api.Create(ctx, who); err != nil {
		return verdict{}, err
	}
	if !who.Status.Authenticated {
		return verdict{apierrors.NewUnauthorized("the API server does not accept the token")}, nil
	}
	user := who.Status.User
	resource := v1alpha1.KindActor.GroupResource()
	may := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: asked.verb, Group: resource.Group, Resource: resource.Resource, Subresource: "proxy",
			Namespace: asked.actor.Namespace, Name: asked.actor.Name,
		},
	}}
	for key, values := range user.Extra {
		may.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	if err := a.api.Create(ctx, may); err != nil || may.Status.Allowed {
		return verdict{}, err
	}
	return verdict{apierrors.NewForbidden(resource, asked.actor.Name,
		fmt.Errorf("%s may not %s actors/proxy in namespace %s", user.Username, asked.verb, asked.actor.Namespace))}, nil
}

// verbOf follows pods/proxy, except that an upgraded connection, which can write, needs create.
func verbOf(req *http.Request) string {
	switch req.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		if req.Header.Get("Upgrade") == "" {
			return "get"
		}
	case http.MethodPut:
		return "update"
	case http.MethodPatch:
		return "patch"
	case http.MethodDelete:
		return "delete"
	}
	return "create"
}
