// Command plainshim is gVisor's own task service with nothing added: the baseline of the pod-start benchmark. gVisor's
// own binary does not start on a machine that lacks CAP_SYS_RESOURCE.
package main

import "github.com/sluice-dev/sluice/runtime/shim/internal/manager"

func main() { manager.Run("io.containerd.runsc.v1") }
