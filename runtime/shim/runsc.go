package shim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/anypb"
	gvisor "gvisor.dev/gvisor/pkg/shim/v1/runsc"
	"gvisor.dev/gvisor/pkg/shim/v1/runtimeoptions"
)

// defaultRoot is apart from that of a gVisor which the node may also have.
const defaultRoot = "/run/containerd/sluice"

// runsc is how a pod's containers are run.
type runsc struct {
	settings gvisor.Options
	// root is where runsc keeps the state of this pod's containerd namespace.
	root string
	// options names the settings to gVisor's task service.
	options *anypb.Any
	// release is the shim's directory. Its lock keeps `sluice node` from removing a runsc that a pod depends on.
	release *os.File
}

// configureRunsc writes the pod's settings into its bundle. They come from the node alone: the file that containerd's
// configuration may name as options.ConfigPath.
func configureRunsc(ctx context.Context, req *task.CreateTaskRequest, spec *specs.Spec) (*runsc, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("locate the shim: %w", err)
	}
	r := &runsc{}
	if r.settings, err = nodeSettings(req.Options); err != nil {
		return nil, err
	}
	if err := complete(&r.settings, filepath.Dir(self), spec.Linux.CgroupsPath); err != nil {
		return nil, err
	}
	namespace, _ := namespaces.Namespace(ctx)
	r.root = filepath.Join(r.settings.Root, namespace)
	path := filepath.Join(req.Bundle, "runsc.toml")
	text, err := toml.Marshal(r.settings)
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err == nil {
		r.options, err = typeurl.MarshalAnyToProto(&runtimeoptions.Options{ConfigPath: path})
	}
	if err != nil {
		return nil, fmt.Errorf("write runsc's settings: %w", err)
	}
	if r.release, err = os.Open(filepath.Dir(self)); err != nil {
		return nil, fmt.Errorf("open the shim's directory: %w", err)
	}
	if err := unix.Flock(int(r.release.Fd()), unix.LOCK_SH|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("this release of the shim is being removed: %w", err), r.release.Close())
	}
	return r, nil
}

func nodeSettings(options *anypb.Any) (settings gvisor.Options, err error) {
	var named runtimeoptions.Options
	if len(options.GetValue()) > 0 {
		if err := typeurl.UnmarshalTo(options, &named); err != nil {
			return settings, fmt.Errorf("read the options of the sluice runtime in containerd's configuration: %w", err)
		}
	}
	if named.ConfigPath == "" {
		return settings, nil
	}
	text, err := os.ReadFile(named.ConfigPath)
	if err == nil {
		err = toml.Unmarshal(text, &settings)
	}
	if err != nil {
		return settings, fmt.Errorf("read runsc's settings from %s: %w", named.ConfigPath, err)
	}
	return settings, nil
}

// complete fills in what the node's settings leave out, and refuses those under which the seal would not hold.
func complete(settings *gvisor.Options, shimDir, cgroupsPath string) error {
	settings.BinaryName = cmp.Or(settings.BinaryName, filepath.Join(shimDir, "runsc"))
	settings.Root = cmp.Or(settings.Root, defaultRoot)
	if settings.RunscConfig == nil {
		settings.RunscConfig = map[string]string{}
	}
	flags := settings.RunscConfig
	if network := cmp.Or(flags["network"], "sandbox"); network != "sandbox" {
		return fmt.Errorf("the node gives runsc network=%q, and Sluice needs gVisor's own network stack: remove that setting", network)
	}
	// The kubelet's systemd driver names a cgroup SLICE:PREFIX:NAME.
	if _, set := flags["systemd-cgroup"]; !set && strings.Count(cgroupsPath, ":") == 2 {
		flags["systemd-cgroup"] = "true"
	}
	return nil
}
