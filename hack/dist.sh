#!/usr/bin/env bash
# Writes an archive for each architecture given, and their checksums. An archive is the tree that `make install` makes.
set -euo pipefail
cd "$(dirname "$0")/.."
. hack/versions.sh
: "${VERSION:?}" "${BIN:?}" "${DIST:?}"

for arch; do
  [[ $arch == amd64 || $arch == arm64 ]] || {
    echo "ARCHES holds $arch, and gVisor runs only on amd64 and arm64" >&2
    exit 2
  }
done

mkdir -p "$DIST"
work=$(mktemp -d "$DIST/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
archives=()
for arch in "${@:?name the architectures in ARCHES}"; do
  build=$BIN
  if [ "$arch" != "$(go env GOHOSTARCH)" ]; then
    build=$work/build-$arch
    GOARCH=$arch make --no-print-directory build BIN="$build" VERSION="$VERSION"
  fi
  name=sluice-$VERSION-linux-$arch
  DESTDIR=$work/$arch PREFIX=/usr/local hack/install.sh add "$build" "$BIN/sluice"
  mv "$work/$arch/usr/local" "$work/$name"
  # With no entries for directories, unpacking over /usr/local leaves the owners and modes of those there alone.
  (cd "$work" && find "$name" ! -type d | LC_ALL=C sort | tar --create --owner=0 --group=0 --numeric-owner --files-from=-) |
    gzip --no-name "-${GZIP_LEVEL:-6}" >"$work/$name.tar.gz"
  mv "$work/$name.tar.gz" "$DIST/"
  archives+=("$name.tar.gz")
done
(cd "$DIST" && sha256sum "${archives[@]}" | tee SHA256SUMS)
