#!/usr/bin/env bash
# Runs a pinned development tool, building it into the tool cache on first use.
set -euo pipefail
. "$(dirname "$0")/versions.sh"

print_path=false
if [ "${1:-}" = --path ]; then
  print_path=true
  shift
fi
name=${1:?usage: tool.sh NAME [ARGUMENT...], or tool.sh --path NAME}
shift
case $name in
golangci-lint) package=github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$GOLANGCI_LINT_VERSION ;;
controller-gen) package=sigs.k8s.io/controller-tools/cmd/controller-gen@$CONTROLLER_GEN_VERSION ;;
versitygw) package=github.com/versity/versitygw/cmd/versitygw@$VERSITYGW_VERSION ;;
protoc-gen-go) package=google.golang.org/protobuf/cmd/protoc-gen-go@$PROTOC_GEN_GO_VERSION ;;
protoc-gen-go-grpc) package=google.golang.org/grpc/cmd/protoc-gen-go-grpc@$PROTOC_GEN_GO_GRPC_VERSION ;;
protoc-gen-connect-go) package=connectrpc.com/connect/cmd/protoc-gen-connect-go@$PROTOC_GEN_CONNECT_GO_VERSION ;;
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
if $print_path; then
  exec echo "$dir/$name"
fi
exec "$dir/$name" "$@"
