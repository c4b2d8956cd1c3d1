// Command containerd-shim-sluice-v1 runs a Kubernetes pod in gVisor, behind the egress gateway of its node's worker.
package main

import "github.com/sluice-dev/sluice/runtime/shim"

func main() { shim.Main() }
