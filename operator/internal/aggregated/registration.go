package aggregated

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/sluice-dev/sluice/internal/backoff"
	"github.com/sluice-dev/sluice/operator/streams"
)

const (
	apiServices    = "/apis/apiregistration.k8s.io/v1/apiservices"
	apiServiceName = streams.Version + "." + streams.Group
	// ownerRole is the chart's ClusterRole that owns the APIService, so that Kubernetes deletes the two together.
	ownerRole = "sluice-streams"
	// servicePort is that of the chart's Service, whichever port the operator listens on.
	servicePort = 7443
	priority    = 100

	checkEvery   = 2 * time.Second
	checkTimeout = 10 * time.Second
	// unavailableFor leaves time for a new leader to be elected.
	unavailableFor = 30 * time.Second
	firstPause     = 8 * time.Second
	// longestPause exceeds the minute that the namespace controller may wait before it tries again.
	longestPause = 2 * time.Minute
)

// Registration keeps the APIService in existence only while it works. Kubernetes finishes deleting no namespace at all
// while any APIService is unavailable, and has no way to exempt one.
type Registration struct {
	Kubernetes kubernetes.Interface
	Log        *slog.Logger
	// Backend is nil in a process that never serves the API, and so only withdraws it.
	Backend *Backend

	// since is when the APIService was first seen to be unavailable, or zero.
	since time.Time
	// pauses grow with each registration that never became available, as behind a firewall. resume ends the last.
	pauses *backoff.Sequence
	resume time.Time
}

// Backend is what a replica of the operator registers.
type Backend struct {
	// Namespace and Service lead to the leader, whose certificate is under one of Roots.
	Namespace, Service string
	Roots              func(context.Context) ([]byte, error)
	// Serving is false until this replica leads. Until then it only withdraws what an earlier leader has left.
	Serving func() bool
	// Alone reports whether no other replica is ready.
	Alone func(context.Context) (bool, error)
}

// apiService is the part of the kind that matters here. Its own package would bring in the API server's libraries.
type apiService struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            apiServiceSpec    `json:"spec"`
	Status          struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status,omitzero"`
}

type apiServiceSpec struct {
	Group           string           `json:"group"`
	Version         string           `json:"version"`
	GroupPriority   int              `json:"groupPriorityMinimum"`
	VersionPriority int              `json:"versionPriority"`
	Service         serviceReference `json:"service"`
	CABundle        []byte           `json:"caBundle"`
}

type serviceReference struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Port      int    `json:"port"`
}

// fault says why the APIService is unavailable, or is empty.
func (a *apiService) fault() string {
	switch available := meta.FindStatusCondition(a.Status.Conditions, "Available"); {
	case available == nil:
		return "the API server has not checked it"
	case available.Status == metav1.ConditionTrue:
		return ""
	default:
		return available.Reason + ": " + available.Message
	}
}

// Run works until ctx ends, and then withdraws the APIService unless it will go on working.
func (r *Registration) Run(ctx context.Context) {
	r.pauses = backoff.Policy{First: firstPause, Max: longestPause}.Start()
	// Namespaces are blocked between the pauses, so few of them may be short.
	r.pauses.Multiplier = 8
	var reported string
	attempt := func(step func(context.Context) error) {
		// A registration that was cut short could still arrive after the withdrawal.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkTimeout)
		defer cancel()
		if err := step(ctx); err == nil {
			reported = ""
		} else if err.Error() != reported {
			reported = err.Error()
			r.Log.Warn("cannot keep the APIService up to date", "name", apiServiceName, "error", err)
		}
	}
	for ctx.Err() == nil {
		attempt(r.check)
		select {
		case <-ctx.Done():
		case <-time.After(checkEvery):
		}
	}
	attempt(r.leave)
}

func (r *Registration) check(ctx context.Context) error {
	found, err := r.get(ctx)
	switch now := time.Now(); {
	case err != nil:
		return err
	case found == nil:
		if !r.since.IsZero() && r.serving() {
			r.resume = now.Add(r.pauses.NextBackOff())
		}
		if r.since = (time.Time{}); now.Before(r.resume) {
			return nil
		}
	case found.fault() == "":
		r.since = time.Time{}
		r.pauses.Reset()
	case r.since.IsZero():
		r.since = now
	case now.Sub(r.since) >= unavailableFor:
		return r.withdraw(ctx, found, found.fault())
	}
	if !r.serving() {
		return nil
	}
	return r.register(ctx, found)
}

func (r *Registration) serving() bool { return r.Backend != nil && r.Backend.Serving() }

// leave does not wait to see whether a fault lasts, since no process may be left to look.
func (r *Registration) leave(ctx context.Context) error {
	found, err := r.get(ctx)
	if err != nil || found == nil {
		return err
	}
	if r.Backend == nil {
		if fault := found.fault(); fault != "" {
			return r.withdraw(ctx, found, fault)
		}
		return nil
	}
	// If that is unknown, the next leader registers it again.
	if alone, err := r.Backend.Alone(ctx); err == nil && !alone {
		return nil
	}
	return r.withdraw(ctx, found, "the last ready replica of the operator is stopping")
}

// get returns nil if there is no APIService.
func (r *Registration) get(ctx context.Context) (*apiService, error) {
	body, err := r.Kubernetes.Discovery().RESTClient().Get().AbsPath(apiServices, apiServiceName).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	found := &apiService{}
	if err == nil {
		err = json.Unmarshal(body, found)
	}
	if err != nil {
		return nil, fmt.Errorf("read it: %w", err)
	}
	return found, nil
}

// register creates the APIService, or corrects the one that was found.
func (r *Registration) register(ctx context.Context, found *apiService) error {
	roots, err := r.Backend.Roots(ctx)
	if err != nil {
		return fmt.Errorf("read the control plane's root: %w", err)
	}
	spec := apiServiceSpec{
		Group: streams.Group, Version: streams.Version, GroupPriority: priority, VersionPriority: priority, CABundle: roots,
		Service: serviceReference{Namespace: r.Backend.Namespace, Name: r.Backend.Service, Port: servicePort},
	}
	if found != nil && reflect.DeepEqual(found.Spec, spec) && len(found.Metadata.OwnerReferences) > 0 {
		return nil
	}
	owner, err := r.Kubernetes.RbacV1().ClusterRoles().Get(ctx, ownerRole, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read its owner: %w", err)
	}
	body, err := json.Marshal(apiService{
		TypeMeta: metav1.TypeMeta{APIVersion: "apiregistration.k8s.io/v1", Kind: "APIService"}, Spec: spec,
		Metadata: metav1.ObjectMeta{Name: apiServiceName, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole", Name: owner.Name, UID: owner.UID},
		}},
	})
	if err != nil {
		return err
	}
	// RBAC can limit a creation to one name only if it is sent as an apply.
	err = r.Kubernetes.Discovery().RESTClient().Patch(types.ApplyPatchType).AbsPath(apiServices, apiServiceName).
		Param("fieldManager", r.Backend.Service).Param("force", "true").Body(body).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("register it: %w", err)
	}
	return nil
}

func (r *Registration) withdraw(ctx context.Context, found *apiService, cause string) error {
	body, err := json.Marshal(metav1.NewPreconditionDeleteOptions(string(found.Metadata.UID)))
	if err != nil {
		return err
	}
	err = r.Kubernetes.Discovery().RESTClient().Delete().AbsPath(apiServices, apiServiceName).
		SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
	switch {
	case apierrors.IsNotFound(err), apierrors.IsConflict(err): // Another process was first.
	case err != nil:
		return fmt.Errorf("withdraw it: %w", err)
	default:
		r.Log.Warn("withdrew the APIService: the sluice command does not work on this cluster until the operator registers it again", "name", apiServiceName, "cause", cause)
	}
	return nil
}
