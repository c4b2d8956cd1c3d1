package boot

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sighandling"
	"gvisor.dev/gvisor/pkg/sync"
)

// startForwarding passes the sentry's signals to the workload. Go takes two thread switches to register each of them, which
// the workload waits for only if it has a terminal. Nothing else sends the sentry a signal that is meant for the workload.
func (l *Loader) startForwarding(handler func(linux.Signal)) (stop func()) {
	started := sync.OnceValue(func() func() { return sighandling.StartSignalForwarding(handler) })
	if process := l.root.spec.Process; process == nil || process.Terminal {
		return started()
	}
	go started()
	return func() { started()() }
}
