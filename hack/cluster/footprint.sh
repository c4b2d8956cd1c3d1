#!/usr/bin/env bash
# Prints whatever of the machine's state a cluster could change, to be compared before and after.
set -euo pipefail
. "$(dirname "$0")/layout.sh"

ip -brief address
ip route
ip netns list | sed -n '/^cni-/p'
ss -Hltn "sport = $API_PORT"
for save in iptables-save ip6tables-save; do $save 2>/dev/null | sed -n '/^-A/p'; done
# What can be set and read, less the counters among it.
find /proc/sys/{fs,kernel,net,vm} -type f -perm -u=rw ! -name ns_last_pid ! -name 'perf_*' ! -name tainted ! -name stat_refresh \
  -exec grep -sH '' {} + | sort || true
grep -E 'sluice-cluster|kubelet|containerd' /proc/self/mounts || true
find /sys/fs/cgroup \( -name sluice-cluster -o -name 'kubepods*' -o -name k8s.io \) -prune -print 2>/dev/null || true
# A process that has ended still names its cgroup until the machine's init reaps it, which some do seconds later.
for file in $(grep -ls /sluice-cluster /proc/[0-9]*/cgroup); do
  if grep -qs '^State:\s[^ZX]' "${file%cgroup}status"; then grep -sH '^Name:' "${file%cgroup}status" || true; fi
done
ls -d "$STATE" /etc/{cni,containerd,kubernetes}/* /opt/{cni,containerd} /run/{containerd,sluice/pods.sock} /var/lib/{cni,containerd,kubelet} \
  /var/log/{containers,pods} /usr/libexec/kubernetes /usr/local/bin/{containerd*,runsc,gvisor-bin} 2>/dev/null || true
