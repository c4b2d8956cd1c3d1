#!/usr/bin/env bash
# Prints the path of a directory with the disk and the kernel of a Debian machine of the given architecture, making it on
# first use. The packages are only unpacked, so that no program of that architecture has to run here.
set -euo pipefail
. "$(dirname "$0")/../versions.sh"
PATH=$PATH:/usr/sbin:/sbin

arch=${1:?usage: image.sh amd64|arm64}
image=$TOOL_CACHE/vm-$arch-$(sha256sum <"$0" | cut -c1-8)

if [ ! -d "$image" ]; then
  echo "making the disk of an emulated $arch machine (about a minute, once)" >&2
  mkdir -p "$TOOL_CACHE"
  work=$(mktemp -d "$image.XXXXXX")
  trap 'rm -rf --one-file-system "$work"' EXIT
  root=$work/root
  # The private mount namespace takes mmdebstrap's mounts with it, however it ends.
  unshare --mount mmdebstrap --quiet --mode=root --variant=extract --architectures="$arch" \
    --aptopt="$(apt-config dump Acquire | grep -i proxy || echo '// no proxy')" \
    --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr --include='?essential' \
    --include="systemd,systemd-sysv,dbus,kmod,e2fsprogs,iptables,iproute2,runc,curl,busybox-static,procps,dnsmasq-base,linux-image-cloud-$arch" \
    bookworm "$root" >/dev/null

  # What the packages' own scripts would have done.
  mkdir -p "$root/usr/local" "$root/var/log/journal"
  for file in passwd group; do cp "$root/usr/share/base-passwd/$file.master" "$root/etc/$file"; done
  for name in iptables{,-save,-restore} ip6tables{,-save,-restore}; do ln -s xtables-nft-multi "$root/usr/sbin/$name"; done
  depmod --basedir "$root" "$(basename "$root"/lib/modules/*)"
  echo 5d1f0c3e9b7a4e62a8c4d0b1f2e3a495 >"$root/etc/machine-id"
  echo vm >"$root/etc/hostname"
  echo 'nameserver 127.0.0.1' >"$root/etc/resolv.conf"

  # The second disk is a tar file with the agent, through which the tests run commands.
  mkdir -p "$root/payload" "$root/etc/systemd/system/multi-user.target.wants"
  cat >"$root/etc/systemd/system/agent.service" <<'UNIT'
[Service]
ExecStartPre=modprobe --all virtio_pci virtio_console
ExecStartPre=tar --extract --skip-old-files --file /dev/nvme0n2 --directory /payload
ExecStart=/payload/agent
TimeoutStartSec=infinity
TasksMax=infinity
OOMPolicy=continue
StandardError=journal+console
UNIT
  ln -s ../agent.service "$root/etc/systemd/system/multi-user.target.wants/"
  # With no udev, a login prompt would wait for its terminal.
  for unit in getty.target systemd-udevd{.service,-control.socket,-kernel.socket} systemd-udev-trigger.service; do
    ln -s /dev/null "$root/etc/systemd/system/$unit"
  done

  mkdir "$work/image"
  mv "$root"/boot/vmlinuz-* "$work/image/kernel"
  mkfs.ext4 -q -d "$root" "$work/image/disk" 8G >&2
  # Another run may have finished first.
  mv -T "$work/image" "$image" || [ -d "$image" ]
fi
echo "$image"
