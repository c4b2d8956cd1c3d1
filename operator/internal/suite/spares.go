package suite

import (
	"maps"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

var spareTests = []func(*world){sparesAreOfTheReadyRevisionAlone}

// awaitSpares waits until a worker has been asked for this many spares of a source's ready revision, and for no others.
func (w *world) awaitSpares(worker *standin.Worker, source string, count uint32) {
	w.Helper()
	w.eventually("the worker has been asked for its spares", func() bool {
		if count == 0 {
			return len(worker.Spares()) == 0
		}
		s := w.source(source)
		ready := store.Get[*v1alpha1.Revision](w.store, store.Key{Kind: v1alpha1.KindRevision, Namespace: ns, Name: s.ReadyRevision})
		return ready != nil && maps.Equal(worker.Spares(), map[string]uint32{ready.Status.Snapshot: count})
	})
}

func sparesAreOfTheReadyRevisionAlone(w *world) {
	w.withCoder()
	w.create(coder, "old")
	w.awaitSpares(w.worker, coder, 1)
	w.apply(template("coder", "EDIT=1", "spares: 3"))
	w.ready(coder)
	w.awaitSpares(w.worker, coder, 3)
	w.apply(template("coder", "EXIT=1", "spares: 2"))
	w.await(coder, ready, v1alpha1.ReasonContainerExited)
	w.awaitSpares(w.worker, coder, 2)
	w.apply(template("coder", "EDIT=1", "spares: 0"))
	w.awaitSpares(w.worker, coder, 0)
}
