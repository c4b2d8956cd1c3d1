package actor

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/snapshot"
)

const (
	// guestDir is where a sandbox finds its identity, parameters and trust bundle.
	guestDir = "/run/sluice"
	// hostname is the same everywhere, since a clone keeps the golden one.
	hostname    = "sandbox"
	defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

	// maxTasks bounds each user's processes and threads inside the sandbox. hostTasks is the backstop on the host, where
	// each costs one or two.
	maxTasks  = 2048
	hostTasks = 8192
	maxFiles  = 65536
	cpuPeriod = 100_000 // microseconds
	// minCPUQuota is the least that the kernel accepts, in microseconds.
	minCPUQuota = 1000
)

// The relative sources of Sluice's own mounts. They are in snapshots, and so part of the format.
const (
	sourceGuest     = "guest"
	sourceTrust     = "trust"
	sourceArtifacts = "artifacts"
)

// capabilities are Docker's default set without raw sockets and device nodes. They hold inside gVisor only.
var capabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_NET_BIND_SERVICE",
	"CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
}

var runscFlags = []string{
	// A restored connection's peer is gone, so its owner should learn that at once.
	"--allow-live-tcp-migration=false",
	// The default shares one namespace among gofers, and leaves it mounted.
	"--gofer-network-namespace=new",
}

// flagsOf is the same for every container. Each one's NoNewPrivileges decides whether set-user-ID programs work in it.
func flagsOf(w Workload) []string {
	if slices.ContainsFunc(w.Containers, func(c Container) bool { return c.AllowPrivilegeEscalation }) {
		return append(slices.Clone(runscFlags), "--allow-suid")
	}
	return runscFlags
}

// plan turns the workload's container number index into the form that is run, and kept in snapshots.
func plan(w Workload, index int, img *image.Image) (snapshot.Container, error) {
	c := w.Containers[index]
	user, err := img.ResolveUser(cmp.Or(c.User, img.Config.User))
	if err != nil {
		return snapshot.Container{}, err
	}
	process, err := processOf(c, img.Config, user)
	if err != nil {
		return snapshot.Container{}, err
	}
	spec := specs.Spec{
		Version:  specs.Version,
		Hostname: hostname,
		Process:  process,
		Mounts:   mountsOf(w, c),
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{
			{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.MountNamespace},
		}},
	}
	if index == 0 {
		spec.Linux.Resources = resourcesOf(w.Containers)
	}
	return snapshot.Container{
		Name: c.Name, Image: img.Pinned, Spec: spec, Flags: flagsOf(w),
		DiskBytes: cmp.Or(c.Resources.DiskBytes, DefaultDiskBytes), Readyz: c.Readyz, AfterRestore: c.AfterRestore,
	}, nil
}

func processOf(c Container, config image.Config, user image.User) (*specs.Process, error) {
	args := slices.Concat(c.Command, c.Args)
	switch {
	case len(c.Command) > 0:
	case len(c.Args) > 0:
		args = slices.Concat(config.Entrypoint, c.Args)
	default:
		args = slices.Concat(config.Entrypoint, config.Cmd)
	}
	if len(args) == 0 {
		return nil, errors.New("the image has no ENTRYPOINT or CMD: give a command")
	}
	defaults := []string{defaultPath, "HOME=" + user.Home, "HOSTNAME=" + hostname}
	if c.Terminal {
		defaults = append(defaults, "TERM=xterm")
	}
	return &specs.Process{
		Args: args,
		// An image that names its own CA file would not trust the gateway, so only the user overrides the bundle.
		Env:             mergeEnv(defaults, config.Env, trustEnv(config.Env, c.Env), withoutJavaOptions(c.Env)),
		Cwd:             path.Join("/", cmp.Or(c.WorkingDir, config.WorkingDir)),
		User:            specs.User{UID: user.UID, GID: user.GID, AdditionalGids: user.Groups},
		Terminal:        c.Terminal,
		Capabilities:    capabilitiesOf(user.UID),
		NoNewPrivileges: !c.AllowPrivilegeEscalation,
		Rlimits:         rlimits(maxTasks),
	}, nil
}

func rlimits(tasks uint64) []specs.POSIXRlimit {
	return []specs.POSIXRlimit{{Type: "RLIMIT_NPROC", Soft: tasks, Hard: tasks}, {Type: "RLIMIT_NOFILE", Soft: maxFiles, Hard: maxFiles}}
}

// javaOptions is a list of options and not one setting, so the trust store joins it. Of two options the later wins.
const javaOptions = "JAVA_TOOL_OPTIONS="

func isJavaOptions(pair string) bool { return strings.HasPrefix(pair, javaOptions) }

func withoutJavaOptions(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), isJavaOptions)
}

func trustEnv(imageEnv, userEnv []string) []string {
	env, own := trust.Env(guestDir), mergeEnv(imageEnv, userEnv)
	if ours, theirs := slices.IndexFunc(env, isJavaOptions), slices.IndexFunc(own, isJavaOptions); theirs >= 0 {
		env[ours] += " " + strings.TrimPrefix(own[theirs], javaOptions)
	}
	return env
}

// mergeEnv joins lists of KEY=VALUE. A later value replaces an earlier one in its place.
func mergeEnv(lists ...[]string) []string {
	var merged []string
	place := map[string]int{}
	for _, pair := range slices.Concat(lists...) {
		key, _, _ := strings.Cut(pair, "=")
		if i, ok := place[key]; ok {
			merged[i] = pair
			continue
		}
		place[key] = len(merged)
		merged = append(merged, pair)
	}
	return merged
}

func capabilitiesOf(uid uint32) *specs.LinuxCapabilities {
	if uid != 0 {
		return &specs.LinuxCapabilities{Bounding: capabilities}
	}
	return &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities}
}

func bind(source, target string, readOnly bool) specs.Mount {
	mount := specs.Mount{Type: "bind", Source: source, Destination: path.Clean(target), Options: []string{"rbind"}}
	if readOnly {
		mount.Options = append(mount.Options, "ro")
	}
	return mount
}

func mountsOf(w Workload, c Container) []specs.Mount {
	mounts := []specs.Mount{
		{Type: "tmpfs", Source: "shm", Destination: "/dev/shm", Options: []string{"mode=1777"}},
		bind(sourceGuest, guestDir, true),
	}
	for _, name := range trustFiles {
		mounts = append(mounts, bind(path.Join(sourceTrust, name), path.Join(guestDir, name), true))
	}
	for i, a := range w.Artifacts {
		mounts = append(mounts, bind(path.Join(sourceArtifacts, strconv.Itoa(i)), a.Spec.MountPath, true))
	}
	for _, volume := range c.Volumes {
		mounts = append(mounts, bind(volume.Source, volume.Target, volume.ReadOnly))
	}
	// gVisor puts an empty /tmp in memory unless some mount names it, and skips a mount whose type it does not know.
	// This keeps /tmp on the root file system, and so on disk and under the disk limit.
	if !slices.ContainsFunc(mounts, func(m specs.Mount) bool { return m.Destination == "/tmp" }) {
		mounts = append(mounts, specs.Mount{Type: "rootfs", Source: "rootfs", Destination: "/tmp"})
	}
	// A mount inside another must come after it.
	slices.SortStableFunc(mounts, func(a, b specs.Mount) int { return len(a.Destination) - len(b.Destination) })
	return mounts
}

var trustFiles = []string{trust.BundleFile, trust.JavaStoreFile}

// resourcesOf sums the containers' limits, since only the sandbox has a cgroup.
func resourcesOf(containers []Container) *specs.LinuxResources {
	var memory, millis int64
	limitCPU := false
	for _, c := range containers {
		memory += cmp.Or(c.Resources.MemoryBytes, DefaultMemoryBytes)
		millis += cmp.Or(c.Resources.CPUMillis, 1000)
		limitCPU = limitCPU || c.Resources.CPUMillis > 0
	}
	resources := &specs.LinuxResources{Memory: &specs.LinuxMemory{Limit: &memory}, Pids: &specs.LinuxPids{Limit: hostTasks}}
	if limitCPU {
		resources.CPU = &specs.LinuxCPU{Quota: new(max(millis*cpuPeriod/1000, minCPUQuota)), Period: new(uint64(cpuPeriod))}
	}
	return resources
}
