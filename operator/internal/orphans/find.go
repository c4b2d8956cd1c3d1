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

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// parallelCalls bounds the descriptions and the deletions that are under way at once.
const parallelCalls = 16

// ErrGone is the error for a snapshot, a running sandbox or files that no worker has.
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
	// Generation is that of the files of an actor that takes the orphan.
	Generation int64
	// Worker names the one that has described it.
	Worker string
	// Unreadable says why it could not be described.
	Unreadable string
	// Forgeable means that nothing shows who made a snapshot.
	Forgeable bool
	// Running means that a snapshot's actor has a sandbox, and Resumed that this was restored from the snapshot.
	Running, Resumed bool
	// Returns means that a snapshot can go back to its stored actor, since that replaces no other work.
	Returns bool
}

// Live reports whether the orphan is state that no snapshot has: a sandbox, or files.
func (o Orphan) Live() bool {
	return o.Kind == servicev1.Orphan_SANDBOX || o.Kind == servicev1.Orphan_FILES
}

// Refusal says why the orphan cannot be recovered. It is empty if it can.
func (o Orphan) Refusal() string {
	if o.Forgeable {
		return "it is not encrypted, so anyone who can write to the bucket could have forged it. If the first release made it, and you " +
			"trust those writers, allow it with `sluice serve --recover-plain-snapshots` or the chart's snapshotStore.recoverPlain"
	}
	return o.Unreadable
}

// Message returns what a client is told of the orphan.
func (o Orphan) Message() *servicev1.Orphan {
	message := &servicev1.Orphan{Kind: o.Kind, Name: o.Name, Namespace: o.Namespace, Actor: o.Actor, OtherInstallation: o.OtherInstallation, Images: o.Images}
	message.Checkpoint = o.Owner.Checkpoint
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
				kinds[id] = cmp.Or(kinds[id], servicev1.Orphan_LOGS)
			}
		}
		for _, id := range stored.GetUnsaved() {
			if workerid.IsActor(id) {
				kinds[id] = servicev1.Orphan_FILES
			}
		}
	}
	return kinds, nil
}

func (f *Finder) known(name string) bool {
	return workerid.Referenced(f.Store, name) || f.Store.Count(store.Discarding(name)) > 0
}

// Names returns the orphans without describing them. A running sandbox counts as logs, or as files.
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

// Find returns the orphans: sandboxes and files first, and then the newest. Logs go with their sandbox or snapshot, if
// there is one, and so do files that a later snapshot has replaced.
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
			switch found[i], err = f.Inspect(ctx, name); {
			case !workerid.IsSandbox(name):
				found[i].Kind = kinds[name]
			case !found[i].Live():
				found[i].Kind = servicev1.Orphan_LOGS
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
	byID := map[string][]Orphan{}
	for _, orphan := range found {
		byID[orphan.Owner.ID] = append(byID[orphan.Owner.ID], orphan)
	}
	found = slices.DeleteFunc(found, func(o Orphan) bool {
		return o.Kind == servicev1.Orphan_LOGS && len(byID[o.Name]) > 0 || o.Kind == servicev1.Orphan_FILES && slices.ContainsFunc(byID[o.Name], o.replacedBy)
	})
	slices.SortStableFunc(found, func(a, b Orphan) int {
		return cmp.Or(cmp.Compare(slices.Index(order, a.Kind), slices.Index(order, b.Kind)), b.Created.Compare(a.Created))
	})
	return found, nil
}

// order is that in which orphans are listed and recovered, so that an actor's name and id go to its newest state.
var order = []servicev1.Orphan_Kind{
	servicev1.Orphan_SANDBOX, servicev1.Orphan_FILES, servicev1.Orphan_SNAPSHOT, servicev1.Orphan_GOLDEN_SNAPSHOT,
	servicev1.Orphan_INCOMPLETE_SNAPSHOT, servicev1.Orphan_LOGS,
}

// replacedBy reports whether an orphan of the same actor is a snapshot that ended these files' generation. The time
// counts too, since a sandbox runs on past a suspend that was interrupted.
func (o Orphan) replacedBy(other Orphan) bool {
	return other.Kind == servicev1.Orphan_SNAPSHOT && other.Generation > o.Generation && !o.Created.After(other.Created)
}

// Inspect describes a snapshot, a running sandbox, or else the unsaved files of an id, whether or not it is an orphan.
func (f *Finder) Inspect(ctx context.Context, name string) (Orphan, error) {
	o, err := f.describe(ctx, name)
	if errors.Is(err, ErrGone) && workerid.IsActor(name) {
		return f.describeFiles(ctx, name)
	}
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
			o.takeUnreadable(err)
			return o, nil
		case codes.NotFound, codes.InvalidArgument:
		default:
			outcome = fmt.Errorf("ask worker %s about %s: %s", worker, name, status.Convert(err).Message())
		}
	}
	return o, outcome
}

// describeFiles asks every worker, since one may have newer files than the backup that all of them see.
func (f *Finder) describeFiles(ctx context.Context, id string) (Orphan, error) {
	newest, outcome := Orphan{Name: id}, ErrGone
	for worker, client := range f.Workers() {
		o := Orphan{Kind: servicev1.Orphan_FILES, Name: id, Worker: worker}
		d, err := client.Inspect(ctx, &workerv1.InspectRequest{Subject: &workerv1.InspectRequest_Unsaved{Unsaved: id}})
		switch status.Code(err) {
		case codes.OK:
			o.take(f, d)
		case codes.DataLoss, codes.FailedPrecondition:
			o.takeUnreadable(err)
		case codes.NotFound, codes.InvalidArgument:
			continue
		default:
			return o, fmt.Errorf("ask worker %s about the files of %s: %s", worker, id, status.Convert(err).Message())
		}
		if outcome != nil || cmp.Or(cmp.Compare(o.Generation, newest.Generation), o.Created.Compare(newest.Created)) > 0 {
			newest, outcome = o, nil
		}
	}
	return newest, outcome
}

func (o *Orphan) takeUnreadable(err error) {
	// What is under a key that this installation lacks is taken for another's, and so is deleted only on request.
	o.Unreadable, o.OtherInstallation = status.Convert(err).Message(), status.Code(err) == codes.FailedPrecondition
}

func (o *Orphan) take(f *Finder, d *workerv1.Description) {
	o.Owner, o.Generation = ownerOf(f.Store, o.Name, d), int64(d.GetGeneration())
	o.Namespace, o.Actor, o.Forgeable = o.Owner.Namespace, o.Owner.Name, d.GetForgeable()
	o.OtherInstallation = cmp.Or(o.Owner.Installation, f.Installation) != f.Installation
	switch {
	case o.Kind == servicev1.Orphan_FILES:
		o.Created = d.GetCreated().AsTime()
	case workerid.IsSandbox(o.Name):
		// A sandbox is on one of this installation's workers, whatever root it had then.
		o.Kind, o.OtherInstallation = servicev1.Orphan_SANDBOX, false
	case o.Owner.Fork:
		o.Created, o.Generation = d.GetCreated().AsTime(), 0
	default:
		// The snapshot ended its sandbox's generation.
		o.Created, o.Generation = d.GetCreated().AsTime(), o.Generation+1
	}
	for _, container := range d.GetContainers() {
		o.Images = append(o.Images, container.GetImage())
	}
}
