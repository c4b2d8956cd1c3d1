package roots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

// Access reaches the roots of one machine or of a cluster.
type Access interface {
	Status(ctx context.Context) (Status, error)
	// Ask may return before the request has been carried out.
	Ask(ctx context.Context, request Request) error
	// Pods returns the unfinished pods under the RuntimeClass.
	Pods(ctx context.Context) ([]metav1.ObjectMeta, error)
}

// Client rotates and retires roots. Each method takes the status that the user's request is judged by.
type Client struct {
	Access
	Control *control.Client
	// Timeout bounds the wait for a change, which goes on afterwards.
	Timeout time.Duration
	// Notify is given what the user should know meanwhile, such as each step.
	Notify func(message string)
}

// Holders returns what may still trust an old gateway root.
func (c *Client) Holders(ctx context.Context, status Status) ([]Holder, error) {
	if len(status.Gateway) == 1 {
		return nil, nil
	}
	actors, actorsErr := c.Control.List(ctx, v1alpha1.KindActor, "")
	checkpoints, checkpointsErr := c.Control.List(ctx, v1alpha1.KindCheckpoint, "")
	jobs, jobsErr := c.Control.List(ctx, v1alpha1.KindAgentSandbox, "")
	pods, podsErr := c.Pods(ctx)
	if err := cmp.Or(actorsErr, checkpointsErr, jobsErr, podsErr); err != nil {
		return nil, fmt.Errorf("cannot tell what still trusts an old root: %w", err)
	}
	return status.Holders(slices.Concat(actors, checkpoints, jobs), pods), nil
}

// Rotate replaces the current root of a kind, or finishes the rotation that is under way. It returns the root that it
// replaces, and the status once the rotation is done or paused.
func (c *Client) Rotate(ctx context.Context, status Status, kind Kind, pause bool) (old trust.RootID, _ Status, err error) {
	if old, err = status.toReplace(kind, pause); err != nil {
		return "", status, err
	}
	status, err = c.change(ctx, Request{Replace: old, Pause: pause}, func(s Status) bool {
		return pause && s.Paused || s.Step == "" && s.Current(kind) != old
	})
	return old, status, err
}

// Retire deletes the keys of the replaced gateway roots that are named, or of all. Without force it keeps those that may
// still be trusted, and the error names them. The others are retired all the same.
func (c *Client) Retire(ctx context.Context, status Status, named []string, force bool) (retired []trust.RootID, err error) {
	ids, err := status.toRetire(named)
	var holders []Holder
	if err == nil && len(ids) > 0 && !force {
		holders, err = c.Holders(ctx, status)
	}
	if err != nil {
		return nil, err
	}
	var kept error
	for _, id := range ids {
		if i := slices.IndexFunc(holders, func(h Holder) bool { return h.Needs(id) }); i >= 0 {
			kept = errors.Join(kept, fmt.Errorf("kept root %s, which %s/%s in namespace %s may still trust: delete what `sluice roots` lists, or add --force",
				id, holders[i].Kind, holders[i].Name, holders[i].Namespace))
		} else {
			retired = append(retired, id)
		}
	}
	done := func(s Status) bool {
		return s.Step == "" && !slices.ContainsFunc(retired, func(id trust.RootID) bool { return s.StateOf(id) != trust.Retired })
	}
	if len(retired) > 0 {
		_, err = c.change(ctx, Request{Retire: retired}, done)
	} else {
		// An earlier retirement may still be under way.
		_, err = c.await(ctx, done)
	}
	if err != nil {
		return nil, err
	}
	return retired, kept
}

func (c *Client) change(ctx context.Context, request Request, done func(Status) bool) (Status, error) {
	if err := c.Ask(ctx, request); err != nil {
		return Status{}, err
	}
	return c.await(ctx, done)
}

// await returns the first status that is done.
func (c *Client) await(ctx context.Context, done func(Status) bool) (Status, error) {
	deadline, told := time.Now().Add(c.Timeout), Step("")
	for ; ; time.Sleep(time.Second) {
		status, err := c.Status(ctx)
		if err != nil || done(status) {
			return status, err
		}
		if time.Now().After(deadline) {
			return status, fmt.Errorf("not done after %s: %s. The request stands, and `sluice roots` shows how it goes on", c.Timeout, status.Progress())
		}
		if status.Step != told && status.Step != "" {
			c.Notify(status.Progress())
		}
		told = status.Step
	}
}

// Progress says in words how far a change has come.
func (s Status) Progress() string {
	text := "step " + string(s.Step)
	switch {
	case s.Step == "":
		return "the operator has not begun: check that it is running"
	case s.Paused:
		text += " is complete, and the rotation is paused: `sluice roots rotate " + string(s.Rotating()) + "` finishes it"
	case s.Waiting > 0:
		text += " waits for " + strings.Join(s.WaitingFor, ", ")
	}
	if more := s.Waiting - len(s.WaitingFor); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

func rotationUnderWay(kind Kind) error {
	return failure.New(codes.Aborted, "the %s root is being rotated: finish that with `sluice roots rotate %[1]s`", kind)
}

func (s Status) toReplace(kind Kind, pause bool) (trust.RootID, error) {
	switch other := s.Rotating(); {
	case kind != Gateway && kind != Control:
		return "", fmt.Errorf("%q is no kind of root: write gateway or control", kind)
	case s.Current(kind) == "":
		return "", errors.New("one machine has no control root: pass --kubeconfig or --context for a cluster's")
	case pause && kind != Control:
		return "", errors.New("--pause is for the control root, since no outside client trusts the gateway's")
	case other != "" && other != kind:
		return "", rotationUnderWay(other)
	}
	return cmp.Or(s.Replacing, s.Current(kind)), nil
}

// toRetire returns the Previous roots among those named, or all of them if none is named.
func (s Status) toRetire(named []string) (ids []trust.RootID, err error) {
	if kind := s.Rotating(); kind != "" {
		return nil, rotationUnderWay(kind)
	}
	for _, name := range named {
		if !slices.ContainsFunc(s.Gateway, func(root trust.Root) bool { return string(root.ID) == name }) {
			return nil, failure.New(codes.NotFound, "no gateway root has the ID %q: `sluice roots` lists them", name)
		}
		if trust.RootID(name) == s.Current(Gateway) {
			return nil, fmt.Errorf("root %s is the current one: run `sluice roots rotate` first", name)
		}
	}
	for _, root := range s.Gateway {
		if root.State == trust.Previous && (len(named) == 0 || slices.Contains(named, string(root.ID))) {
			ids = append(ids, root.ID)
		}
	}
	return ids, nil
}
