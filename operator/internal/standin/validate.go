package standin

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/runtime/worker/wirepolicy"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/snapshot"
)

// validate refuses the requests that the real worker would, with the same checks of names and policies.
func validate(request any) error {
	var err error
	switch req := request.(type) {
	case *workerv1.RunRequest:
		err = errors.Join(validateActivation(req.GetActivation()), errorUnless(len(req.GetContainers()) > 0 || req.GetFilesFrom() != "" || req.GetActivation().GetWorkspace() != nil, "a workload needs a container"))
	case *workerv1.SaveFilesRequest:
		err = errors.Join(validateActivation(req.GetActivation()), snapshot.ValidateName(req.GetSnapshot()))
	case *workerv1.RestoreRequest:
		err = errors.Join(validateActivation(req.GetActivation()), snapshot.ValidateName(req.GetSnapshot()))
	case *workerv1.CheckpointRequest:
		err = errors.Join(snapshot.ValidateName(req.GetSnapshot()), errorUnless(req.GetMode() != workerv1.CheckpointRequest_MODE_UNSPECIFIED, "it needs a mode"))
	case *workerv1.TerminateRequest:
		err = snapshot.ValidateName(req.GetId())
	case *workerv1.ApplyPolicyRequest:
		_, err = wirepolicy.Decode(req.GetPolicy())
	case *workerv1.ConnectRequest:
		err = errorUnless(req.GetOpen().GetPort() > 0 && req.GetOpen().GetPort() < 1<<16, "it needs a port")
	case *workerv1.DeleteSnapshotRequest:
		err = snapshot.ValidateName(req.GetSnapshot())
	case *workerv1.InspectRequest:
		if req.GetId() == "" && req.GetUnsaved() == "" {
			err = snapshot.ValidateName(req.GetSnapshot())
		}
	case *workerv1.KeepSparesRequest:
		for _, spares := range req.GetSpares() {
			err = errors.Join(err, snapshot.ValidateName(spares.GetSnapshot()))
		}
	}
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return nil
}

func validateActivation(a *workerv1.Activation) error {
	_, err := wirepolicy.Decode(a.GetPolicy())
	return errors.Join(err, snapshot.ValidateName(a.GetId()))
}

func errorUnless(ok bool, message string) error {
	if ok {
		return nil
	}
	return errors.New(message)
}
