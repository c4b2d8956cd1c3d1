# shellcheck shell=bash
# Every change that Sluice makes to gVisor's source. Each function runs at the top of a copy of that source, and adds the files
# under the directory of its name. None changes the format of a checkpoint, so the version stamp stays the same.

changes=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

add_files() { cp --recursive --no-preserve=mode "$changes/$1/." .; }

# edit runs a sed script on a file, and fails if that changes nothing.
edit() {
  sed -i.before "$2" "$1"
  if cmp -s "$1" "$1.before"; then
    echo "gVisor's $1 has nothing that matches $2" >&2
    return 1
  fi
  rm "$1.before"
}

# These are for a root file system on the host.
change_for_workspaces() {
  add_files _workspaces

  # A thread polls for the result of its system call for twice this long, and then sleeps. Making a file on the host takes
  # longer than gVisor's 40 µs, so each new file would also cost a wake-up.
  edit pkg/sentry/platform/systrap/shared_context.go 's/deepSleepTimeoutNS = uint64(20000)$/deepSleepTimeoutNS = uint64(50000)/'

  # gVisor keeps a FIFO or a Unix socket in its own memory, and refuses a checkpoint once one that is still open has been
  # removed. Such a file needs nothing from the host, so it is exempt from that check.
  edit pkg/sentry/fsimpl/gofer/save_restore.go '/^func (d \*dentry) beforeSave() {$/{n;s/IsDead() {$/IsDead() \&\& !d.inode.isSynthetic() {/}'

  # After a write, gVisor shows a time from its own clock until it forgets the file, and the host's from then on. A program
  # would see a change that nobody made, so it gets the host's at once.
  edit pkg/sentry/fsimpl/gofer/gofer.go '/^func (d \*dentry) statTo(/a d.inode.takeHostTimes()'
}

# The module's seccomp filters for systrap's stubs are precompiled for amd64, and with them gVisor starts nowhere else.
# This has gVisor compile them from the same rules when it starts.
change_for_other_processors() { add_files _stubs; }

# These make a sandbox start sooner.
change_for_speed() {
  add_files _speed

  # The sentry first collects garbage when its heap is 24 MiB, and not 4, unless its memory limit is small. See first_collection.go.
  edit runsc/sandbox/sandbox.go '/"--total-memory", /a if mem >= 256<<20 { cmd.Env = append(cmd.Env, "GOGC=600") }'

  # Go drops a capability from the bounding set by signalling each thread in turn. The prewarmer drops most while there is
  # still one thread, so it now also starts the gofer. Go drops the rest.
  edit runsc/prewarmer/prewarmer.c '/^\/\/ Called by `_start`/i #include "bounding_set.h"'
  edit runsc/prewarmer/prewarmer.c '/^  prewarm_fdtable();$/a trim_bounding_set();'
  edit runsc/cmd/sandboxsetup/caps_unsafe.go 's/if r.bounding&(uint64(1)<<uint(c)) != 0 {/if r.bounding\&(uint64(1)<<uint(c)) != 0 || isDropped(c) {/'
  edit runsc/container/container.go 's/^\tnextFD := donations.Transfer(cmd, 3)$/self, err := throughPrewarmer(cmd)\nif err != nil { return nil, nil, nil, nil, err }\ndefer self.Close()\nnextFD := donations.Transfer(cmd, 4)/'

  # The gofer never starts a program, so it has no use for ambient capabilities, each of which is set in the same slow way.
  edit runsc/cmd/gofer.go '/^\tAmbient:     caps,$/d'

  # See on_demand.go.
  local loader=pkg/sentry/pgalloc/save_restore.go
  edit $loader '/^\t\tthrottled := apfl.throttled.Load()$/{s/$/ \&\& OnDemandFor() > 0/;n;s/if apfl/if !throttled \&\& apfl/}'
  edit $loader '/^\t\t\tev := apfl.lfStatus.Wait()$/i if throttled { awaitDemand(); continue }'
  edit pkg/sentry/mm/address_space.go 's/^const asyncLoadMapUnit = 32 << 20$/const asyncLoadMapUnit = 2 << 20/'
  edit $loader '/^\t\t\topts.PagesFileOffset += amount$/a toLoad.Add(amount)'
  edit $loader '/apfl.priority.PushBack(aplFileRange{amfl, ulFR})$/a noteDemand()'
  edit runsc/boot/restore.go 's/r.asyncMFLoader.Unthrottle()$/time2.AfterFunc(pgalloc.OnDemandFor(), r.asyncMFLoader.Unthrottle)/'

  # See copier.go.
  edit runsc/boot/controller.go '/^\ttimer.Reached("got restore readers")$/i pagesFile = stateio.CopyIfSmall(pagesFile, cm.l.hostTHP.ShmemEnabled)'

  # For each mount, a thread waits to close the channels to the gofer. A sandbox that reaches its files directly has no channels.
  edit pkg/lisafs/client.go '/^func NewClient(/,/^}/{/c.watchdogWg.Add(1)$/d;/go c.watchdog()$/d}'
  edit pkg/lisafs/client.go '/^func (c \*Client) StartChannels() error {$/a c.watchdogWg.Add(1)\ngo c.watchdog()'
  edit pkg/lisafs/client.go '/^\tc.watchdogWg.Wait()$/a c.sockComm.destroy()'

  # See forwarding.go.
  edit runsc/boot/loader.go 's/= sighandling.StartSignalForwarding(/= l.startForwarding(/'

  # The sentry gives back the memory of its start when the workload is first idle. It now lets 5 s pass first, so as not to slow a burst.
  edit runsc/boot/loader.go '/^\t\tk.WaitForIdle(startupHeapReleaseIdleDelay)$/i gtime.Sleep(5 * gtime.Second)'

  # gVisor asks the processor about each of its features anew, and in a virtual machine each question goes to the hypervisor.
  [ "$1" != amd64 ] || edit pkg/cpuid/native_amd64.go '/^func archInitialize() {$/,/^}/s/&Native{}/remembered{}/'
}

# precompute runs gVisor's code, and so only on the processor that the build is for.
precompute() {
  go run -mod=mod -trimpath -buildvcs=false ./runsc/cmd/precompute
  # gVisor refuses a checkpoint with another fingerprint, so a change that alters this one would strand every suspended actor.
  [ "$1" != amd64 ] || grep -qF "$GVISOR_FINGERPRINT_AMD64" runsc/cmd/sentry/fingerprint.go || {
    echo "a change to gVisor has altered the types of its checkpoints: undo it, or with a new GVISOR_VERSION set GVISOR_FINGERPRINT_AMD64" >&2
    cat runsc/cmd/sentry/fingerprint.go >&2
    return 1
  }
}
