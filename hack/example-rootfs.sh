#!/usr/bin/env bash
# Prints the path of a root file system that stands in for an example's image, which the tests have no Docker to build.
# It has the files that the example's Dockerfile copies and the packages that it installs, on the clients' Node and git.
set -euo pipefail
cd "$(dirname "$0")/.."
. hack/versions.sh

name=${1:?usage: example-rootfs.sh NAME}
base=$(hack/clients-rootfs.sh)
cd "deploy/examples/$name"
read -ra files < <(sed -n 's,^COPY \(.*\) /app/$,\1,p' Dockerfile)
root=$TOOL_CACHE/example-$name-$({ echo "$base" && cat "${files[@]}"; } | sha256sum | cut -c1-8)

if [ ! -d "$root" ]; then
  echo "installing the packages of the example $name (once)" >&2
  work=$(mktemp -d "$root.XXXXXX")
  trap 'rm -rf --one-file-system "$work"' EXIT
  cp --archive --link "$base" "$work/root"
  install -d "$work/root/app"
  cp "${files[@]}" "$work/root/app/"
  (cd "$work/root/app" && npm ci --ignore-scripts --no-audit --no-fund >&2)
  mv -T "$work/root" "$root"
fi
echo "$root"
