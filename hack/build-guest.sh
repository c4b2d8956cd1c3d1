#!/usr/bin/env bash
# Rebuilds the libraries and the program that Sluice puts in sandboxes. They are committed, so that `go install` needs no C
# compiler. One compiler always gives the same bytes.
set -euo pipefail
. "$(dirname "$0")/versions.sh"
cd "$(dirname "$0")/../runtime/internal/random/guest"
export LC_ALL=C

# Each library carries the digest of its sources, which a test checks without a compiler.
digest=$(cat ./*.c ./*.h | sha256sum | cut -d' ' -f1)
flags=(
  -std=gnu11 -Os -Wall -Wextra -Werror -Wno-unused-parameter -shared -fPIC -ffreestanding -nostdlib -fvisibility=hidden
  -fno-stack-protector -fno-asynchronous-unwind-tables -fno-ident -s
  '-Wl,--build-id=0x'"$digest"',--hash-style=both,-z,defs,-z,noexecstack,-z,noseparate-code,-z,norelro,-z,nodelete'
)
for arch in amd64 arm64; do
  compiler=("$(cross_triplet "$arch")-gcc" "${flags[@]}")
  [ "$arch" != arm64 ] || compiler+=(-mno-outline-atomics)
  mkdir -p "$arch"
  "${compiler[@]}" -o "$arch/random.so" java.c openssl.c
  "${compiler[@]}" -o "$arch/preload.so" preload.c
  idle=../../actor/guest/idle
  "${compiler[0]}" -Os -Wall -Werror -static -nostdlib -fno-asynchronous-unwind-tables -fno-ident -s \
    -Wl,--build-id=none,-z,noexecstack,-z,noseparate-code -o "$idle-$arch" "$idle.c"
  chmod 644 "$arch"/*.so "$idle-$arch"
done
