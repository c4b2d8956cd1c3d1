#!/usr/bin/env bash
# Prints the path of cri-tools' critest, building it into the tool cache on first use.
set -euo pipefail
. "$(dirname "$0")/../versions.sh"

version=v1.34.0
binary=$TOOL_CACHE/critest-$version/critest
if [ ! -x "$binary" ]; then
  echo "building critest $version (once)" >&2
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work"
  # critest is a test binary, which `go install` cannot build, so its module is built as a main module.
  go mod download "sigs.k8s.io/cri-tools@$version"
  cp -r --no-preserve=mode "$(go env GOMODCACHE)/sigs.k8s.io/cri-tools@$version/." .
  CGO_ENABLED=0 go test -mod=mod -vet=off -c -o critest ./cmd/critest
  install -D critest "$binary"
fi
echo "$binary"
