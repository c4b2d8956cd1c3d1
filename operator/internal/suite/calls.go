package suite

import (
	"io"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func (w *world) tryFork(name, newName string, params map[string]string) error {
	_, err := w.client.Fork(w.ctx, ns, name, newName, params)
	return err
}

func (w *world) tryResume(name string) error {
	_, err := w.client.Resume(w.ctx, ns, name)
	return err
}

func (w *world) tryDelete(kind v1alpha1.Kind, name string, wait bool) error {
	_, err := w.client.Delete(w.ctx, &servicev1.DeleteRequest{Ref: control.Ref(kind, ns, name), Wait: wait})
	return err
}

// wakeByExec returns once an Exec has reached the stand-in.
func (w *world) wakeByExec(name string) {
	w.Helper()
	process, err := w.client.Exec(w.ctx, ns, name, &workerv1.ExecRequest_Start{Command: []string{"true"}})
	w.NoError(err)
	_, err = process.Wait(io.Discard, io.Discard)
	w.NoError(err)
}
