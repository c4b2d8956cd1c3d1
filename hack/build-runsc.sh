#!/usr/bin/env bash
# Builds runsc and its sidecars from the pinned gVisor module and copies them into the directory given.
set -euo pipefail
. "$(dirname "$0")/versions.sh"
. "$(dirname "$0")/gvisor/changes.sh"

dest=${1:?usage: build-runsc.sh DIRECTORY [plain]}
# The plain build is gVisor as it is published. Tests and benchmarks compare the tuned one with it.
case ${2:-} in
  plain) kind=plain name=plain ;;
  '') kind=tuned name=sluice ;;
  *) echo "usage: build-runsc.sh DIRECTORY [plain]" >&2; exit 2 ;;
esac
arch=$(go env GOARCH)
export CGO_ENABLED=0
digest=$(cd "$(dirname "$0")" && find build-runsc.sh gvisor -type f | LC_ALL=C sort | xargs cat | sha256sum)
cached=$TOOL_CACHE/gvisor-$GVISOR_VERSION-$arch-$kind-${digest:0:8}

if [ ! -d "$cached" ]; then
  echo "building runsc $GVISOR_VERSION for $arch (about four minutes, once)" >&2
  mkdir -p "$TOOL_CACHE"
  work=$(mktemp -d "$cached.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  mkdir "$work/gvisor-bin"

  # A restore compares this string with the snapshot's, and all unstamped builds share one.
  stamp="-s -w -X gvisor.dev/gvisor/runsc/version.version=$name-$GVISOR_VERSION"
  module=gvisor.dev/gvisor@$GVISOR_VERSION
  modules=$(go env GOMODCACHE)
  [ "$arch" = "$(go env GOHOSTARCH)" ] || CC=$(cross_triplet "$arch")-gcc
  # Go lets no overlay replace a file in the module cache.
  (cd "$work" && go mod download "$module")
  cp --recursive --no-preserve=mode "$modules/$module" "$work/go"
  (
    cd "$work/go"
    [ "$arch" = amd64 ] || change_for_other_processors
    if [ "$kind" != plain ]; then
      change_for_workspaces
      change_for_speed "$arch"
      [ "$arch" != "$(go env GOHOSTARCH)" ] || precompute "$arch"
    fi
    go build -mod=mod -trimpath -buildvcs=false -ldflags "$stamp" -o "$work/" ./runsc ./runsc/cmd/sentry
  )
  mv "$work/sentry" "$work/gvisor-bin/gvisor_sentry"

  freestanding() {
    "${CC:-gcc}" -O2 -static -nostdlib -ffreestanding -fno-stack-protector -fno-pie -no-pie \
      -o "$work/gvisor-bin/$1" "$work/go/runsc/$2"
  }
  freestanding gvisor-sentry-prewarmer prewarmer/prewarmer.c
  freestanding runsc-fd-parking fdparking/fdparking.c
  freestanding gvisor-proc-umounter procumounter/procumounter.c

  rm -rf "$work/go"
  chmod 755 "$work"
  # Another run may have finished first.
  mv -T "$work" "$cached" || [ -d "$cached" ]
fi

mkdir -p "$dest/gvisor-bin"
for file in "$cached"/runsc "$cached"/gvisor-bin/*; do
  target=$dest/${file#"$cached"/}
  # install replaces the file, so a sandbox that runs the old one is undisturbed.
  cmp -s "$file" "$target" || install -m 755 "$file" "$target"
done
