#!/usr/bin/env bash
# Builds runsc and its sidecars from the pinned gVisor module and copies them into the directory given.
set -euo pipefail
. "$(dirname "$0")/versions.sh"

dest=${1:?usage: build-runsc.sh DIRECTORY}
arch=$(go env GOARCH)
# The last part counts the changes that this script makes to gVisor's source.
cached=$TOOL_CACHE/gvisor-$GVISOR_VERSION-$arch-4

# These changes are for a root file system on the host. None changes the format of a checkpoint, so the version stamp stays
# the same.
change_for_workspaces() {
  cd "$1/pkg/sentry"

  # A thread polls for the result of its system call for twice this long, and then sleeps. Making a file on the host takes
  # longer than gVisor's 40 µs, so each new file would also cost a wake-up.
  sed -i 's/deepSleepTimeoutNS = uint64(20000)$/deepSleepTimeoutNS = uint64(50000)/' platform/systrap/shared_context.go
  grep -qF 'deepSleepTimeoutNS = uint64(50000)' platform/systrap/shared_context.go

  cd fsimpl/gofer

  # gVisor keeps a FIFO or a Unix socket in its own memory, and refuses a checkpoint once one that is still open has been
  # removed. Such a file needs nothing from the host, so it is exempt from that check.
  sed -i '/^func (d \*dentry) beforeSave() {$/{n;s/IsDead() {$/IsDead() \&\& !d.inode.isSynthetic() {/}' save_restore.go
  grep -qF 'IsDead() && !d.inode.isSynthetic() {' save_restore.go

  # After a write, gVisor shows a time from its own clock until it forgets the file, and the host's from then on. A program
  # would see a change that nobody made, so it gets the host's at once.
  sed -i '/^func (d \*dentry) statTo(/a d.inode.takeHostTimes()' gofer.go
  grep -qF 'takeHostTimes' gofer.go
  cat >host_times.go <<'GO'
package gofer

import "golang.org/x/sys/unix"

func (i *inode) takeHostTimes() {
	direct, ok := i.impl.(*directfsInode)
	if !ok || i.mtimeDirty.Load() == 0 {
		return
	}
	i.metadataMu.Lock()
	defer i.metadataMu.Unlock()
	i.dataMu.RLock()
	hostHasAll := i.dirty.IsEmpty()
	i.dataMu.RUnlock()
	var host unix.Statx_t
	if hostHasAll && unix.Statx(direct.controlFD, "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &host) == nil {
		i.mtime.Store(dentryTimestampFromUnix(host.Mtime))
		i.ctime.Store(dentryTimestampFromUnix(host.Ctime))
		i.mtimeDirty.Store(0)
	}
}
GO
}

# The module's seccomp filters for systrap's stubs are precompiled for amd64, and with them gVisor starts nowhere else.
# This file replaces them, and has gVisor compile them from the same rules when it starts.
own_filters() {
  cat <<'GO'
package systrap

import (
	"sync"

	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap/stubfilter"
)

var compileStubFilters = sync.OnceValues(stubfilter.PrecompiledPrograms)

func GetPrecompiled(name string) (precompiledseccomp.Program, bool) {
	programs, err := compileStubFilters()
	if err != nil {
		panic(err)
	}
	for _, program := range programs {
		if program.Name == name {
			return program, true
		}
	}
	return precompiledseccomp.Program{}, false
}
GO
}

if [ ! -d "$cached" ]; then
  echo "building runsc $GVISOR_VERSION for $arch (about four minutes, once)" >&2
  mkdir -p "$TOOL_CACHE"
  work=$(mktemp -d "$cached.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  mkdir "$work/gvisor-bin"

  # A restore compares this string with the snapshot's, and all unstamped builds share one.
  stamp="-s -w -X gvisor.dev/gvisor/runsc/version.version=sluice-$GVISOR_VERSION"
  module=gvisor.dev/gvisor@$GVISOR_VERSION
  modules=$(go env GOMODCACHE)
  [ "$arch" = "$(go env GOHOSTARCH)" ] || CC=$(cross_triplet "$arch")-gcc
  # Go lets no overlay replace a file in the module cache.
  (cd "$work" && go mod download "$module")
  cp --recursive --no-preserve=mode "$modules/$module" "$work/go"
  (change_for_workspaces "$work/go")
  [ "$arch" = amd64 ] || own_filters >"$work/go/pkg/sentry/platform/systrap/stubfilter_precompiled.go"
  CGO_ENABLED=0 go build -C "$work/go" -mod=mod -trimpath -buildvcs=false -ldflags "$stamp" -o "$work/" ./runsc ./runsc/cmd/sentry
  rm -rf "$work/go"
  mv "$work/sentry" "$work/gvisor-bin/gvisor_sentry"

  src=$modules/$module/runsc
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
