#!/usr/bin/env bash
# Installs what a make target needs and the machine lacks.
set -euo pipefail
here=$(dirname "$0")
. "$here/versions.sh"

purpose=${1:?usage: setup.sh build|run|test|bench|generate|image|cluster|vm-amd64|vm-arm64}
PATH=$PATH:/usr/sbin:/sbin

# Each need is a command or a file, and the Debian package that has it.
needs=(gcc:gcc /usr/include/stdio.h:libc6-dev)
case $purpose in
build)
  if [ -n "${GOARCH:-}" ] && [ "$GOARCH" != "$(go env GOHOSTARCH)" ]; then
    triplet=$(cross_triplet "$GOARCH")
    needs+=("$triplet-gcc:gcc-${triplet//_/-}" "/usr/$triplet/include/asm/unistd.h:linux-libc-dev-$GOARCH-cross")
  fi
  ;;
run) needs+=(mke2fs:e2fsprogs curl:curl) ;;
test | bench)
  needs+=(mke2fs:e2fsprogs git:git openssl:openssl docker-registry:docker-registry mmdebstrap:mmdebstrap)
  needs+=(/usr/share/doc/busybox-static:busybox-static musl-gcc:musl-tools)
  needs+=(npm:npm)
  [ "$purpose" = test ] || needs+=(haproxy:haproxy)
  [ "$purpose" != test ] || needs+=(chromium:chromium curl:curl jq:jq sqlite3:sqlite3 wget:wget /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring zsh:zsh fish:fish /usr/share/bash-completion/bash_completion:bash-completion)
  ;;
image) needs+=(mke2fs:e2fsprogs /etc/ssl/certs/ca-certificates.crt:ca-certificates) ;;
cluster)
  needs+=(iptables:iptables ip:iproute2 runc:runc /usr/lib/cni/bridge:containernetworking-plugins curl:curl openssl:openssl)
  needs+=(docker-registry:docker-registry /usr/share/doc/busybox-static:busybox-static socat:socat pgrep:procps)
  needs+=(ipset:ipset setpriv:util-linux npm:npm)
  ;;
vm-amd64 | vm-arm64)
  needs+=(git:git mmdebstrap:mmdebstrap /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring mkfs.ext4:e2fsprogs depmod:kmod)
  if [ "$purpose" = vm-amd64 ]; then needs+=(qemu-system-x86_64:qemu-system-x86); else needs+=(qemu-system-aarch64:qemu-system-arm); fi
  ;;
generate)
  needs+=(protoc:protobuf-compiler /usr/include/google/protobuf/duration.proto:libprotobuf-dev)
  needs+=(x86_64-linux-gnu-gcc:gcc-x86-64-linux-gnu aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu)
  for arch in amd64 arm64; do
    [ "$arch" = "$(go env GOHOSTARCH)" ] || needs+=("/usr/$(cross_triplet "$arch")/include/asm/unistd.h:linux-libc-dev-$arch-cross")
  done
  ;;
*)
  echo "setup.sh: unknown purpose $purpose" >&2
  exit 2
  ;;
esac

fail() {
  echo "$1" >&2
  exit 1
}

command -v go >/dev/null || fail "Go is not on PATH: install Go 1.21 or later, which fetches $GOTOOLCHAIN by itself"
case $purpose in
run | test | bench | cluster | vm-*) [ "$(id -u)" = 0 ] || fail "sandboxes need root: run this as \`sudo env \"PATH=\$PATH\" make ...\`" ;;
esac

missing=()
for need in "${needs[@]}"; do
  [ -e "${need%:*}" ] || command -v "${need%:*}" >/dev/null || missing+=("${need##*:}")
done

if [ ${#missing[@]} -gt 0 ]; then
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    fail "install these Debian packages, or their equivalents, and try again: ${missing[*]}"
  fi
  echo "installing ${missing[*]}" >&2
  # The tests start servers of their own, so the packages' services must neither start now nor at boot.
  if [ ! -e /usr/sbin/policy-rc.d ]; then
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
  fi
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -qq || echo "some package lists could not be updated; trying with those there are" >&2
  apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
  for package in "${missing[@]}"; do
    case $package in
    docker-registry | haproxy) systemctl disable "$package" >/dev/null 2>&1 || true ;;
    esac
  done
fi

case $purpose in
test | bench)
  "$here/tool.sh" versitygw --version >/dev/null
  "$here/clients-rootfs.sh" >/dev/null
  [ "$purpose" != test ] || "$here/registries-rootfs.sh" >/dev/null
  [ "$purpose" != test ] || "$here/build-release.sh" >/dev/null
  [ "$purpose" != test ] || for example in adk claude-code coding-agent mcp; do "$here/example-rootfs.sh" "$example" >/dev/null; done
  "$here/e2b-rootfs.sh" >/dev/null
  "$here/e2b-sdk.sh" >/dev/null
  [ "$purpose" != test ] || "$here/trust-rootfs.sh" >/dev/null
  ;;
cluster)
  "$here/cluster/tools.sh" kubernetes >/dev/null
  "$here/cluster/tools.sh" containerd >/dev/null
  "$here/cluster/tools.sh" kube-router >/dev/null
  "$here/e2b-sdk.sh" >/dev/null
  "$here/tool.sh" versitygw --version >/dev/null
  ;;
esac
