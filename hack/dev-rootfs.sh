#!/usr/bin/env bash
# Prints the path of a root file system to develop in: the runtimes' with their recent Node on PATH, Vite in
# /opt/vite, and a user `node` who may use sudo.
set -euo pipefail
here=$(dirname "$0")
. "$here/versions.sh"

base=$("$here/runtimes-rootfs.sh")
root=$TOOL_CACHE/dev-$({ echo "$base $VITE_VERSION" && cat "$0"; } | sha256sum | cut -c1-8)

if [ ! -d "$root" ]; then
  echo "fetching sudo and Vite $VITE_VERSION (once)" >&2
  work=$(mktemp -d "$root.XXXXXX")
  trap 'rm -rf --one-file-system "$work"' EXIT
  cp --archive --link "$base" "$work/root"
  # These are changed in place, and so must not be the base's own files.
  for dir in etc var; do rm -rf "${work:?}/root/$dir" && cp --archive "$base/$dir" "$work/root/"; done
  (cd "$work" && apt-get download -qq -o APT::Sandbox::User=root sudo >&2 && dpkg-deb --fsys-tarfile sudo_*.deb | tar -x --keep-directory-symlink -C root)
  chroot "$work/root" useradd --create-home --uid 1000 --groups staff node
  echo 'node ALL=(ALL) NOPASSWD: ALL' | install -m 440 /dev/stdin "$work/root/etc/sudoers.d/node"
  ln -s /opt/new/bin/node "$work/root/usr/local/bin/node"
  npm install --prefix "$work/root/opt/vite" --ignore-scripts --no-audit --no-fund "vite@$VITE_VERSION" >&2
  mv -T "$work/root" "$root"
fi
echo "$root"
