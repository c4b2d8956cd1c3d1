#!/usr/bin/env bash
# Rebuilds the libraries and the init that Sluice puts in sandboxes. They are committed, so that `go install` needs no C
# compiler. One compiler always gives the same bytes.
set -euo pipefail
. "$(dirname "$0")/versions.sh"
cd "$(dirname "$0")/../runtime/internal"
export LC_ALL=C

# compile builds in the current directory. Each file carries the digest of its sources, which a test checks without a compiler.
compile() {
  local arch=$1 output=$1/$2 digest
  shift 2
  digest=$(cat ./*.c ./*.h | sha256sum | cut -d' ' -f1)
  [ "$arch" != arm64 ] || set -- -mno-outline-atomics "$@"
  mkdir -p "$arch"
  "$(cross_triplet "$arch")-gcc" -std=gnu11 -Os -Wall -Wextra -Werror -Wno-unused-parameter -ffreestanding -nostdlib \
    -fno-stack-protector -fno-asynchronous-unwind-tables -fno-ident -s \
    -Wl,--build-id=0x"$digest",-z,noexecstack,-z,noseparate-code,-z,norelro -o "$output" "$@"
  chmod 644 "$output"
}

library=(-shared -fPIC -fvisibility=hidden '-Wl,--hash-style=both,-z,defs,-z,nodelete')
program=(-static -fno-pie -no-pie -fno-strict-aliasing -fno-tree-loop-distribute-patterns -Wno-missing-field-initializers -Wno-sign-compare)
for arch in amd64 arm64; do
  (cd random/guest && compile "$arch" random.so "${library[@]}" java.c openssl.c)
  (cd random/guest && compile "$arch" preload.so "${library[@]}" preload.c)
  (cd guest/init && compile "$arch" init "${program[@]}" ./*.c)
done
