//go:build vm

package vm

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/filetree"
)

const (
	containerCgroup = "/sys/fs/cgroup/system.slice/pod-worker.scope"
	containerMemory = 600 << 20
)

// privileged is a container like a pool's worker. It shares the machine's programs, network and state directory.
func privileged(capabilities []string, cgroupNamespace bool) specs.Spec {
	spec := specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "root"},
		Process: &specs.Process{
			// The shell stands for an init, and shares the container's cgroup with the daemon.
			Args:         []string{"sh", "-c", "while :; do sluice serve; done"},
			Env:          []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"},
			Cwd:          "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"newinstance"}},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs"},
			{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup"},
		},
		Linux: &specs.Linux{
			CgroupsPath: "system.slice:pod:worker",
			Namespaces:  []specs.LinuxNamespace{{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}},
			Resources: &specs.LinuxResources{
				Devices: []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}},
				Memory:  &specs.LinuxMemory{Limit: new(int64(containerMemory))},
				Unified: map[string]string{"memory.oom.group": "1"}, // As a kubelet sets.
			},
		},
	}
	for _, dir := range []string{"/usr", "/etc", "/payload", "/var/lib/sluice"} {
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: dir, Type: "bind", Source: dir, Options: []string{"bind"}})
	}
	if cgroupNamespace {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.CgroupNamespace})
	}
	return spec
}

// Docker gives a privileged container a cgroup namespace of its own, and containerd gives a privileged pod the machine's.
func TestActorsInAContainerCountAgainstItsLimits(t *testing.T) {
	for name, cgroupNamespace := range map[string]bool{"its own cgroup namespace": true, "the machine's cgroup namespace": false} {
		t.Run(name, func(t *testing.T) {
			g := use(t)
			capabilities := strings.Fields(g.sh(`setpriv --list-caps | tr a-z A-Z | sed s/^/CAP_/`))
			config, err := json.Marshal(privileged(capabilities, cgroupNamespace))
			require.NoError(t, err)
			t.Cleanup(func() { g.sh("runc --systemd-cgroup delete --force worker; rm -rf /tmp/bundle") })
			g.sh(`mkdir -p /var/lib/sluice /tmp/bundle/root/{tmp,run}; cd /tmp/bundle; cp -P /{bin,sbin,lib,lib64} root
				echo '` + string(config) + `' >config.json
				runc --systemd-cgroup run --detach worker >/tmp/container.log 2>&1`)
			const container = "-path ./system.slice/pod-worker.scope"
			before := g.settings(container)
			g.await("the daemon answers", "sluice get actors")

			g.sh(template() + create("a1"))
			assert.Equal(t, 1, g.count("a1"))
			assert.Regexp(t, "^"+containerCgroup+`/sluice-\w+/\w+$`, g.sandbox().cgroup)
			assert.Equal(t, before, g.settings(container))
			note := g.writeNote("a1")

			// The next daemon, and a command from outside, begin in the cgroup to which the first has moved the shell.
			g.sh(`daemon=$(pgrep -fx 'sluice serve'); kill $daemon; while [ -d /proc/$daemon ]; do sleep 0.2; done`)
			g.await("the daemon answers", "sluice get actors")
			g.sh("runc --systemd-cgroup exec worker sluice suspend a1\n" + reload)
			assert.Equal(t, 2, g.count("a1"))
			assert.Equal(t, note, g.list("a1"))
			assert.Regexp(t, "^"+containerCgroup+`/sluice-\w+/\w+$`, g.sandbox().cgroup)

			// The workload's memory is not in gVisor's size, so size alone would often condemn the daemon.
			assert.Equal(t, "-500\n0", g.sh(`cat /proc/{$(pgrep -fx 'sluice serve'),$(pgrep -of '^runsc-sandbox')}/oom_score_adj`))
			held := g.figure(containerCgroup+"/memory.stat", "shmem")
			g.sh(request("a1", "/fill?mib=100"))
			assert.Greater(t, g.figure(containerCgroup+"/memory.stat", "shmem"), held+90<<20)
			g.change("a1", filetree.Change{Action: filetree.Rename, Path: workDir + "/renamed", From: workDir + "/note"})
			// That is within the actor's own limit of 2Gi.
			g.try(request("a1", "/fill?mib=800"))
			g.awaitOutOfMemory("a1")
			assert.Positive(t, g.figure(containerCgroup+"/memory.events.local", "oom"))
			assert.Zero(t, g.figure(containerCgroup+"/memory.events", "oom_group_kill"), "the daemon and other actors go on")
			g.assertBootsOn("a1", strings.Replace(note, "/note", "/renamed", 1))
		})
	}
}
