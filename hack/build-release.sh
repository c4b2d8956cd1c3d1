#!/usr/bin/env bash
# Prints the path of the last release's sluice, for the upgrade test. On first use it builds that from the repository's
# history, with the release's own Go and a runsc of its version beside it.
set -euo pipefail
cd "$(dirname "$0")/.."
. hack/versions.sh

commit=efd26fbeed24407d081322532d3c18ee13d94d3a
cached=$TOOL_CACHE/release-$commit

if [ ! -d "$cached" ]; then
  if ! git cat-file -e "$commit^{commit}"; then
    echo "the upgrade test builds commit $commit, which this copy of the source lacks:" \
      "in a shallow clone run \`git fetch --unshallow\`, and otherwise use a full clone" >&2
    exit 1
  fi
  echo "building the release ${commit:0:7} (once)" >&2
  mkdir -p "$TOOL_CACHE"
  work=$(mktemp -d "$cached.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  mkdir "$work/source" "$work/bin"
  git archive "$commit" | tar -x -C "$work/source"
  # Builds of one gVisor version read each other's checkpoints, and a second one would take four minutes.
  builder=$work/source/hack/build-runsc.sh
  ! grep -qx "GVISOR_VERSION=$GVISOR_VERSION" "$work/source/hack/versions.sh" || builder=$PWD/hack/build-runsc.sh
  (
    cd "$work/source"
    . hack/versions.sh
    "$builder" "$work/bin"
    CGO_ENABLED=0 go build -buildvcs=false -tags lean -ldflags "-w -X main.stampedVersion=${commit:0:7}" -o "$work/bin/" ./cmd/sluice
  ) >&2
  # Another run may have finished first.
  mv -T "$work/bin" "$cached" || [ -d "$cached" ]
fi
echo "$cached/sluice"
