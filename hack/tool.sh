#!/usr/bin/env bash
# Runs a pinned development tool, building it into the tool cache on first use.
set -euo pipefail
. "$(dirname "$0")/versions.sh"

name=${1:?usage: tool.sh NAME [ARGUMENT...]}
shift
case $name in
golangci-lint) package=github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$GOLANGCI_LINT_VERSION ;;
controller-gen) package=sigs.k8s.io/controller-tools/cmd/controller-gen@$CONTROLLER_GEN_VERSION ;;
versitygw) package=github.com/versity/versitygw/cmd/versitygw@$VERSITYGW_VERSION ;;
*)
  echo "tool.sh: unknown tool $name" >&2
  exit 2
  ;;
esac

dir=$TOOL_CACHE/$name-${package##*@}
if [ ! -x "$dir/$name" ]; then
  echo "building $package (once)" >&2
  GOBIN=$dir go install "$package"
fi
exec "$dir/$name" "$@"
