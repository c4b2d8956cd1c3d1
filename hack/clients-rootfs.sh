#!/usr/bin/env bash
# Prints the path of a root file system with real clients for the tests, building it from the machine's own package
# sources on first use. An argument names other packages, with commas between them.
set -euo pipefail
. "$(dirname "$0")/versions.sh"

packages=${1:-ca-certificates,curl,git,openssl,python3,python3-requests,python3-pip,nodejs,npm,default-jdk-headless,musl,dnsutils}
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
root=$TOOL_CACHE/clients-$suite-$(sha256sum <<<"$packages" | cut -c1-8)

if [ ! -d "$root" ]; then
  echo "building a root file system with real clients (a few minutes, once)" >&2
  mkdir -p "$TOOL_CACHE"
  work=$(mktemp -d "$root.XXXXXX")
  trap 'rm -rf --one-file-system "$work"' EXIT
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" 'Component: main' 'Identifier: Packages' | sed -n 1p)
  if [ -z "$mirror" ]; then
    apt-get update -qq >&2 || true
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" 'Component: main' 'Identifier: Packages' | sed -n 1p)
  fi
  # Cloud images name a file that lists their mirrors.
  [[ $mirror != mirror+file:* ]] || mirror=$(awk '!/^#/ && NF { print $1; exit }' "$(sed 's/^mirror+file://; s,/$,,' <<<"$mirror")")
  components=main
  [ "$(. /etc/os-release && echo "$ID")" != ubuntu ] || components=main,universe
  # The private mount namespace takes mmdebstrap's mounts with it, however it ends.
  unshare --mount mmdebstrap --quiet --mode=root --variant=apt --components="$components" --include="$packages" \
    --aptopt="$(apt-config dump Acquire | grep -i proxy || echo '// no proxy')" \
    --dpkgopt='force-unsafe-io' --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    "$suite" "$work/root" "$mirror" >&2
  mv -T "$work/root" "$root"
fi
echo "$root"
