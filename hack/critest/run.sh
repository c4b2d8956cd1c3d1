#!/usr/bin/env bash
# Runs runtime/internal/cri, and so critest, on a containerd of its own in namespaces with no uplink. Its arguments go to `go test`.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
. "$here/../versions.sh"

if [ "${1:-}" = --inside ]; then
  shift
  # containerd, CNI and the shim have fixed paths under these.
  for dir in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $dir; done
  # critest tests mount propagation. These mounts have no peer outside.
  mount --make-rshared /
  ip link set lo up
  # As PID 1 this shell reaps what the shims leave.
  "$@" || exit
  exit
fi

cd "$here/../.."
work=$(mktemp -d)
# containerd puts a pod that names no cgroup under k8s.io, which it never removes.
cgroups=()
for dir in /sys/fs/cgroup{,/*}; do
  if [ -e "$dir/cgroup.procs" ] && [ ! -e "$dir/k8s.io" ]; then cgroups+=("$dir/k8s.io"); fi
done
trap 'rm -rf "$work"; for dir in "${cgroups[@]}"; do [ ! -d "$dir" ] || find "$dir" -depth -type d -delete; done' EXIT

export CGO_ENABLED=0
hack/build-runsc.sh "$work"
go build -o "$work" ./cmd/containerd-shim-sluice-v1
PATH=$work:$(dirname "$("$here/build.sh")"):$(hack/cluster/tools.sh containerd):$PATH:/usr/sbin:/sbin
go test -tags cri -v -count 1 -timeout 60m \
  -exec "unshare --mount --net --pid --ipc --uts --fork --kill-child --mount-proc '$here/run.sh' --inside" ./runtime/internal/cri "$@"
