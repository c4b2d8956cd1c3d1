# shellcheck shell=bash
# The cluster's cgroups: one tree in each hierarchy, with a branch for the control plane, one for clients and one for
# each node, since two kubelets in one cgroup delete each other's pods. $STATE/cgroups lists "MOUNTPOINT TREE", a
# hierarchy a line.

unified_cgroups() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

plan_cgroups() {
  local mountpoint type options controllers own
  if unified_cgroups; then
    # A version 2 cgroup that holds processes, as the caller's does, cannot give controllers to its children.
    echo /sys/fs/cgroup /sys/fs/cgroup/sluice-cluster
    return
  fi
  findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS | while read -r mountpoint type options; do
    [[ $mountpoint == /sys/fs/cgroup/* ]] || continue
    while IFS=: read -r _ controllers own; do
      if [[ $type == cgroup2 && -z $controllers || $type == cgroup && ,$options, == *,$controllers,* ]]; then
        # Inside a container the mount may already begin at the caller's cgroup.
        [ -d "$mountpoint$own" ] || own=
        echo "$mountpoint" "$mountpoint${own%/}/sluice-cluster"
      fi
    done </proc/self/cgroup
  done
}

make_cgroup() {
  mkdir "$1"
  if ! unified_cgroups && [ -e "$1/cpuset.cpus" ]; then
    cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"
    cat "$1/../cpuset.mems" >"$1/cpuset.mems"
  fi
}

delegate_controllers() {
  if unified_cgroups; then sed -E 's/[a-z_]+/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"; fi
}

make_cgroups() {
  local tree branch
  plan_cgroups >"$STATE/cgroups"
  while read -r _ tree; do
    make_cgroup "$tree"
    delegate_controllers "$tree"
    # Compilers run beside the cluster, and must not starve it into failing its probes.
    [ ! -e "$tree/cpu.shares" ] || echo 65536 >"$tree/cpu.shares"
    for branch in control clients "${NODES[@]}"; do make_cgroup "$tree/$branch"; done
  done <"$STATE/cgroups"
}

join_cgroup() {
  local tree
  while read -r _ tree; do echo $BASHPID >"$tree/$1/cgroup.procs"; done <"$STATE/cgroups"
}

# enter_daemons_cgroup leaves the root of a node's branch empty, so that the kubelet can divide it.
enter_daemons_cgroup() {
  local tree
  while read -r _ tree; do make_cgroup "$tree/$1/daemons"; done <"$STATE/cgroups"
  join_cgroup "$1/daemons"
  while read -r _ tree; do delegate_controllers "$tree/$1"; done <"$STATE/cgroups"
}

# remove_cgroups kills what runs in the cluster's cgroups, and fails while any of them is left.
remove_cgroups() {
  local tree left=0
  while read -r _ tree; do
    [ -d "$tree" ] || continue
    # A frozen process does not die.
    find "$tree" -name freezer.state -exec sh -c 'for f; do echo THAWED >"$f"; done' sh {} + || true
    find "$tree" -name cgroup.procs -exec cat {} + | xargs --no-run-if-empty kill -KILL || true
    find "$tree" -depth -type d -exec rmdir {} + || left=1
  done <"$STATE/cgroups"
  return $left
}
