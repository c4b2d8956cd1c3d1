#!/usr/bin/env bash
# Builds runsc and its sidecars from the pinned gVisor module and copies them into the directory given.
set -euo pipefail
. "$(dirname "$0")/versions.sh"

dest=${1:?usage: build-runsc.sh DIRECTORY}
arch=$(go env GOARCH)
cached=$TOOL_CACHE/gvisor-$GVISOR_VERSION-$arch

if [ ! -d "$cached" ]; then
  echo "building runsc $GVISOR_VERSION for $arch (about four minutes, once)" >&2
  mkdir -p "$TOOL_CACHE"
  work=$(mktemp -d "$cached.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  mkdir "$work/gvisor-bin"

  # A restore compares this string with the snapshot's, and all unstamped builds share one.
  stamp="-s -w -X gvisor.dev/gvisor/runsc/version.version=sluice-$GVISOR_VERSION"
  packages=("gvisor.dev/gvisor/runsc@$GVISOR_VERSION" "gvisor.dev/gvisor/runsc/cmd/sentry@$GVISOR_VERSION")
  modules=$(go env GOMODCACHE)
  if [ "$arch" = "$(go env GOHOSTARCH)" ]; then
    CGO_ENABLED=0 GOBIN=$work go install -ldflags "$stamp" "${packages[@]}"
  else
    # go install puts programs for another machine nowhere but under GOPATH.
    CC=$(cross_triplet "$arch")-gcc
    CGO_ENABLED=0 GOBIN='' GOPATH=$work/go GOMODCACHE=$modules go install -ldflags "$stamp" "${packages[@]}"
    mv "$work/go/bin/linux_$arch"/* "$work/"
    rm -rf "$work/go"
  fi
  mv "$work/sentry" "$work/gvisor-bin/gvisor_sentry"

  src=$modules/gvisor.dev/gvisor@$GVISOR_VERSION/runsc
  freestanding() {
    "${CC:-gcc}" -O2 -static -nostdlib -ffreestanding -fno-stack-protector -fno-pie -no-pie \
      -o "$work/gvisor-bin/$1" "$src/$2"
  }
  freestanding gvisor-sentry-prewarmer prewarmer/prewarmer.c
  freestanding runsc-fd-parking fdparking/fdparking.c
  freestanding gvisor-proc-umounter procumounter/procumounter.c

  chmod 755 "$work"
  mv -T "$work" "$cached"
fi

mkdir -p "$dest/gvisor-bin"
for file in "$cached"/runsc "$cached"/gvisor-bin/*; do
  target=$dest/${file#"$cached"/}
  # install replaces the file, so a sandbox that runs the old one is undisturbed.
  cmp -s "$file" "$target" || install -m 755 "$file" "$target"
done
