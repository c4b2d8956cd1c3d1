#!/usr/bin/env bash
# Starts a cluster, installs the chart, runs test/cluster, stops the cluster and checks that nothing of it is left. Its
# arguments go to `go test`.
set -euo pipefail
. "$(dirname "$0")/layout.sh"

finish() {
  local status=$?
  trap '' INT TERM HUP
  "$HERE/cluster.sh" down
  diff <(echo "$before") <("$HERE/footprint.sh") >&2 || fail "the machine is not as it was before the cluster (<) and after (>)"
  echo "the cluster is gone, and the machine is as it was" >&2
  exit $status
}

"$REPOSITORY/hack/setup.sh" cluster
! running || fail "there is a cluster already: test on it with hack/cluster/test.sh, or stop it with \`hack/cluster/cluster.sh down\`"
"$HERE/cluster.sh" down
# Loading these adds sysctls to the machine, so it comes before the picture is taken. They stay loaded.
modprobe -qa br_netfilter nf_conntrack nf_nat overlay 2>/dev/null || true
before=$("$HERE/footprint.sh")
trap finish EXIT
trap 'exit 130' INT TERM HUP
"$HERE/cluster.sh" up
"$HERE/cluster.sh" deploy
# These packages' tests start an API server of their own, so they can run beside the others.
"$HERE/test.sh" ./operator/internal/store/kubernetes ./operator/cluster "$@"
