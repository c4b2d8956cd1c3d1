#!/usr/bin/env bash
# Starts a cluster unless one is running, deploys the work tree to it, and says how to use it.
set -euo pipefail
. "$(dirname "$0")/layout.sh"

running || "$HERE/cluster.sh" up
"$HERE/cluster.sh" deploy || fail "the cluster is up without Sluice: run this again, or stop it with \`hack/cluster/cluster.sh down\`"
cat <<EOF
Sluice is installed on ${NODES[*]}. The cluster has no uplink. As root:

  eval "\$(hack/cluster/cluster.sh env)"      sets KUBECONFIG, and puts kubectl, helm and sluice on PATH
  kubectl get pods --all-namespaces
  sluice --kubeconfig "\$KUBECONFIG" get actors
  hack/cluster/cluster.sh run COMMAND        reaches pods and Services
  make dev-cluster                           deploys your changes
  hack/cluster/cluster.sh down               stops it and removes all of it

$REGISTRY/workload:latest is an image to try, with BusyBox and a server on port 8080.
EOF
