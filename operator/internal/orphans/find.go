package orphans

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// parallelCalls bounds the descriptions and the deletions that are under way at once.
const parallelCalls = 16

// ErrGone is the error for a snapshot or a running sandbox that no worker has.
var ErrGone = errors.New("no worker has it")

// Orphan is something on a worker or in the snapshot store that no object accounts for.
type Orphan struct {
	// These are as in servicev1.Orphan.
	Kind              servicev1.Orphan_Kind
	Name              string
	Namespace, Actor  string
	Created           time.Time
	OtherInstallation bool
	Images            []string

	Owner Owner
	// Unreadable says why it could not be described.
	Unreadable string
	// Running means that a snapshot's actor has a sandbox, and Resumed that this was restored from the snapshot.
	Running, Resumed bool
	// Returns means that a snapshot can go back to its stored actor, since that replaces no other work.
	Returns bool
}

// Message returns what a client is told of the orphan.
func (o Orphan) Message() *servicev1.Orphan {
	message := &servicev1.Orphan{Kind: o.Kind, Name: o.Name, Namespace: o.Namespace, Actor: o.Actor, OtherInstallation: o.OtherInstallation, Images: o.Images}
	if !o.Created.IsZero() {
		message.Created = timestamppb.New(o.Created)
	}
	return message
}

// Finder compares the workers with the store.
type Finder struct {
	Store        store.Reader
	Installation Installation
	// Workers returns those that can be asked, by name.
	Workers func() map[string]workerv1.WorkerClient
	// Deleting reports whether a name is to be deleted although no object says so any more.
	Deleting func(name string) bool
}

// list returns all that an operator has named, with what each is as far as a listing tells.
func (f *Finder) list(ctx context.Context) (map[string]servicev1.Orphan_Kind, error) {
	kinds := map[string]servicev1.Orphan_Kind{}
	for worker, client := range f.Workers() {
		stored, err := client.List(ctx, &workerv1.ListRequest{})
		if err != nil {
			return nil, fmt.Errorf("list what worker %s stores: %s", worker, status.Convert(err).Message())
		}
		for _, name := range stored.GetIncompleteSnapshots() {
			if workerid.IsState(name) || workerid.IsGolden(name) {
				kinds[name] = cmp.Or(kinds[name], servicev1.Orphan_INCOMPLETE_SNAPSHOT)
			}
		}
		for _, name := range stored.GetSnapshots() {
			if workerid.IsState(name) {
				kinds[name] = servicev1.Orphan_SNAPSHOT
			} else if workerid.IsGolden(name) {
				kinds[name] = servicev1.Orphan_GOLDEN_SNAPSHOT
			}
		}
		for _, id := range stored.GetActors() {
			if workerid.IsSandbox(id) {
				kinds[id] = servicev1.Orphan_LOGS
			}
		}
	}
	return kinds, nil
}

func (f *Finder) known(name string) bool {
	return workerid.Referenced(f.Store, name) || f.Store.Count(store.Discarding(name)) > 0
}

// Names returns the orphans without describing them. A running sandbox counts as logs.
//
// The record of a name is stored before the thing is made, moves from its object to the deletions, and goes only after the
// thing has. Each place is read in that order between two listings, so nothing that has a record is taken for an orphan.
func (f *Finder) Names(ctx context.Context) (map[string]servicev1.Orphan_Kind, error) {
	before, err := f.list(ctx)
	maps.DeleteFunc(before, func(name string, _ servicev1.Orphan_Kind) bool { return f.known(name) || f.Deleting(name) })
	if err != nil || len(before) == 0 {
		return nil, err
	}
	after, err := f.list(ctx)
	maps.DeleteFunc(after, func(name string, _ servicev1.Orphan_Kind) bool {
		return before[name] == servicev1.Orphan_KIND_UNSPECIFIED
	})
	return after, err
}

// Find returns the orphans: the sandboxes first, and then the newest. Logs go with their sandbox or snapshot, if there is one.
func (f *Finder) Find(ctx context.Context) ([]Orphan, error) {
	kinds, err := f.Names(ctx)
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(kinds))
	found := make([]Orphan, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	for i, name := range names {
		group.Go(func() (err error) {
			if found[i], err = f.Inspect(ctx, name); found[i].Kind != servicev1.Orphan_SANDBOX {
				found[i].Kind = kinds[name]
			}
			if errors.Is(err, ErrGone) {
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	ids := sets.New[string]()
	for _, orphan := range found {
		ids.Insert(orphan.Owner.ID)
	}
	found = slices.DeleteFunc(found, func(o Orphan) bool { return o.Kind == servicev1.Orphan_LOGS && ids.Has(o.Name) })
	slices.SortStableFunc(found, func(a, b Orphan) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), b.Created.Compare(a.Created))
	})
	return found, nil
}

// Inspect describes a running sandbox or a snapshot, whether or not it is an orphan.
func (f *Finder) Inspect(ctx context.Context, name string) (Orphan, error) {
	o, err := f.describe(ctx, name)
	if err != nil || o.Kind != servicev1.Orphan_SNAPSHOT || o.Owner.ID == "" {
		return o, err
	}
	sandbox, err := f.describe(ctx, o.Owner.ID)
	if !errors.Is(err, ErrGone) {
		o.Running, o.Resumed = true, sandbox.Owner.From == name
		o.Returns = o.Resumed && ActorOf(f.Store, o) != nil
		return o, err
	}
	actor := ActorOf(f.Store, o)
	if actor == nil {
		return o, nil
	}
	// What another installation made of the actor's last snapshot is a branch, and not the actor's own later state.
	if last := actor.Status.Snapshot; last != "" && (last != o.Owner.From || o.OtherInstallation) {
		if _, err := f.describe(ctx, last); !errors.Is(err, ErrGone) {
			return o, err
		}
	}
	o.Returns = true
	return o, nil
}

// ActorOf returns the stored actor that an orphan came from, or nil.
func ActorOf(r store.Reader, o Orphan) *v1alpha1.Actor {
	for _, owner := range workerid.Owners(r, o.Owner.ID) {
		if actor, ok := owner.(*v1alpha1.Actor); ok && actor.Status.Revision != "" && actor.DeletionTimestamp == nil {
			return actor
		}
	}
	return nil
}

// Foreign reports whether another installation made a snapshot.
func (f *Finder) Foreign(ctx context.Context, snapshot string) (bool, error) {
	o, err := f.describe(ctx, snapshot)
	if errors.Is(err, ErrGone) {
		err = nil
	}
	return o.OtherInstallation, err
}

// describe asks one worker after another until one has the thing.
func (f *Finder) describe(ctx context.Context, name string) (Orphan, error) {
	o := Orphan{Kind: servicev1.Orphan_SNAPSHOT, Name: name}
	request := &workerv1.InspectRequest{Subject: &workerv1.InspectRequest_Snapshot{Snapshot: name}}
	if workerid.IsSandbox(name) {
		request.Subject = &workerv1.InspectRequest_Id{Id: name}
	}
	outcome := ErrGone
	for worker, client := range f.Workers() {
		d, err := client.Inspect(ctx, request)
		switch status.Code(err) {
		case codes.OK:
			o.take(f, d)
			return o, nil
		case codes.DataLoss, codes.FailedPrecondition:
			// What is under a key that this installation lacks is taken for another's, and so is deleted only on request.
			o.Unreadable, o.OtherInstallation = status.Convert(err).Message(), status.Code(err) == codes.FailedPrecondition
			return o, nil
		case codes.NotFound, codes.InvalidArgument:
		default:
			outcome = fmt.Errorf("ask worker %s about %s: %s", worker, name, status.Convert(err).Message())
		}
	}
	return o, outcome
}

func (o *Orphan) take(f *Finder, d *workerv1.Description) {
	o.Owner = ownerOf(f.Store, o.Name, d)
	o.Namespace, o.Actor = o.Owner.Namespace, o.Owner.Name
	o.OtherInstallation = cmp.Or(o.Owner.Installation, f.Installation) != f.Installation
	if workerid.IsSandbox(o.Name) {
		// A sandbox is on one of this installation's workers, whatever root it had then.
		o.Kind, o.OtherInstallation = servicev1.Orphan_SANDBOX, false
	} else {
		o.Created = d.GetCreated().AsTime()
	}
	for _, container := range d.GetContainers() {
		o.Images = append(o.Images, container.GetImage())
	}
}
