#!/usr/bin/env bash
# Lays out the image's layers as directories of the one given, from the least often changed to the most: system, gvisor,
# shim and sluice. It takes mke2fs and the CA roots from this machine's Debian packages.
set -euo pipefail
cd "$(dirname "$0")/../.."
. hack/versions.sh
out=${1:?usage: build.sh DIRECTORY}
PATH=$PATH:/usr/sbin:/sbin
umask 022

# copy keeps a file's path and follows links. The image has a merged /usr whether or not this machine does.
copy() {
  local file
  for file; do install -D -m "$(stat -L -c %a "$file")" "$file" "$out/system/usr${file#/usr}"; done
}

lay_out_system() {
  local root=$out/system dir libraries
  mkdir -p "$root"/{etc/ssl/certs,run,tmp,var/lib,usr/{bin,sbin,lib,lib64}}
  chmod 1777 "$root/tmp"
  for dir in bin sbin lib lib64; do ln -s "usr/$dir" "$root/$dir"; done
  ln -s ../run "$root/var/run"
  printf 'root:x:0:0::/:/sbin/nologin\nsluice:x:65532:65532::/:/sbin/nologin\n' >"$root/etc/passwd"
  printf 'root:x:0:\nsluice:x:65532:\n' >"$root/etc/group"
  # The machine's own bundle may hold its owner's private roots.
  cat /usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"

  mapfile -t libraries < <(ldd /sbin/mke2fs | grep -o '/[^ ]* (0x' | cut -d' ' -f1 | sort -u)
  copy /sbin/mke2fs "${libraries[@]}"
  copy /usr/share/doc/{e2fsprogs,libext2fs2,libcom-err2,libblkid1,libuuid1,libc6,ca-certificates}/copyright
  install -D -m 644 LICENSE "$root/usr/share/doc/sluice/LICENSE"
}

command -v dpkg-query >/dev/null || {
  echo "the image takes mke2fs from Debian's packages: build it on Debian or Ubuntu" >&2
  exit 1
}
hack/setup.sh image
rm -rf "$out"/{system,gvisor}
lay_out_system
hack/build-runsc.sh "$out/gvisor/usr/local/bin"
export CGO_ENABLED=0
# Without a stamp of the commit, the shim's layer changes only with its code.
go build -buildvcs=false -ldflags '-s -w' -o "$out/shim/usr/local/bin/" ./cmd/containerd-shim-sluice-v1
go build -buildvcs=false -ldflags "-s -w -X main.stampedVersion=${VERSION:-unknown}" -o "$out/sluice/usr/local/bin/" ./cmd/sluice ./cmd/sluice-cluster
