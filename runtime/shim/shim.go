// Package shim owns containerd's task service for the RuntimeClass. It extends gVisor's own: it seals a pod's network,
// holds the pod back until its policy is in force, and keeps the pod's input away from runsc's settings.
package shim

import (
	"context"
	"sync"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	containerd "github.com/containerd/containerd/v2/pkg/shim"
	gvisor "gvisor.dev/gvisor/pkg/shim/v1"
	"gvisor.dev/gvisor/pkg/shim/v1/extension"
	_ "gvisor.dev/gvisor/pkg/shim/v1/plugin" // Registers the task service.
)

// RuntimeType is the shim's name in containerd's configuration.
const RuntimeType = "io.containerd.sluice.v1"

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
	containerd.Run(context.Background(), manager{gvisor.NewShimManager(RuntimeType)})
}
