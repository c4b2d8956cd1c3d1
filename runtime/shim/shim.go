// Package shim owns containerd's task service for the RuntimeClass. It extends gVisor's own: it seals a pod's network,
// holds the pod back until its policy is in force, and keeps the pod's input away from runsc's settings.
package shim

import (
	"context"
	"sync"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	"gvisor.dev/gvisor/pkg/shim/v1/extension"

	"github.com/sluice-dev/sluice/runtime/shim/internal/manager"
)

// Main runs the shim as containerd's arguments ask. One process serves one pod.
func Main() {
	var (
		once sync.Once
		only *service
	)
	// gVisor calls one hook or the other, by a setting of the node, and may do so on every Create.
	extend := func(_ context.Context, next extension.TaskServiceExt, _ *task.CreateTaskRequest) (extension.TaskServiceExt, error) {
		once.Do(func() { only = &service{TaskServiceExt: next} })
		return only, nil
	}
	extension.NewExtension, extension.NewPodExtension = extend, extend
	manager.Run("io.containerd.sluice.v1")
}
