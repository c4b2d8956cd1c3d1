package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/operator/manifest"
	"github.com/sluice-dev/sluice/readyz"
	"github.com/sluice-dev/sluice/runtime/foreground"
)

type runFlags struct {
	machine                             machineFlags
	allow, files, env, volumes, publish []string
	readyz                              string
	readyzTimeout                       time.Duration
	interactive, tty                    bool
	memory, cpus, disk                  string
	entrypoint, user, workdir           string
	learn, report                       string
}

func (f *runFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.allow, "allow", nil, "allow an `ORIGIN`; a bare host means https://host (repeatable)")
	flags.StringArrayVarP(&f.files, "file", "f", nil, "a `FILE` of EgressPolicies, which all apply, and their Secrets (repeatable)")
	flags.StringVar(&f.readyz, "readyz", "", "wait for `PORT[/PATH]`: an HTTP GET with a path, a TCP connection without")
	durationVar(flags, &f.readyzTimeout, "readyz-timeout", readyz.DefaultTimeout, "how long the workload has to become ready")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable, as `K=V`; a bare K takes this process's value (repeatable)")
	flags.StringArrayVarP(&f.volumes, "volume", "v", nil, "mount a file or directory, as `HOST:GUEST[:ro]` (repeatable)")
	flags.StringArrayVarP(&f.publish, "publish", "p", nil, "forward `[IP:]HOSTPORT:PORT` once ready; IP is 127.0.0.1 by default (repeatable)")
	flags.BoolVarP(&f.interactive, "interactive", "i", false, "pass standard input to the workload")
	flags.BoolVarP(&f.tty, "tty", "t", false, "give the workload a terminal")
	flags.StringVar(&f.memory, "memory", "2Gi", "the memory limit, which includes gVisor's own")
	flags.StringVar(&f.cpus, "cpus", "", "the CPU limit, such as 1 or 500m (default: none)")
	flags.StringVar(&f.disk, "disk", "10Gi", "how much the workload may write to its root file system")
	flags.StringVar(&f.entrypoint, "entrypoint", "", "run this `PROGRAM` in place of the image's ENTRYPOINT")
	flags.StringVarP(&f.user, "user", "u", "", "run as `USER[:GROUP]` in place of the image's")
	flags.StringVarP(&f.workdir, "workdir", "w", "", "start in this `DIR` in place of the image's")
	flags.StringVar(&f.learn, "learn", "", "allow every public destination, and write those used as an EgressPolicy to `OUT.yaml`")
	flags.StringVar(&f.report, "report", "", "write the conditions and the audit records to `OUT.json` at exit")
	f.machine.register(flags)
}

func (f *runFlags) config(g *globals, image string, args []string) (config foreground.Config, err error) {
	config = foreground.Config{
		Namespace: g.namespace, Interactive: f.interactive, ReportFile: f.report, LearnFile: f.learn, EncodeLearned: manifest.Learned,
		Tell: tell, TakeTerminal: func(master *os.File) func() { return attachTerminal(master, f.interactive) },
	}
	if config.Workload, err = f.workload(image, args); err != nil {
		return config, err
	}
	if config.Policy, config.Secrets, err = f.policy(g.namespace); err != nil {
		return config, err
	}
	for _, text := range f.publish {
		mapping, err := foreground.ParsePortMapping(text)
		if err != nil {
			return config, fmt.Errorf("-p %s: %w", text, err)
		}
		config.Publish = append(config.Publish, mapping)
	}
	config.Machine, err = f.machine.config(g)
	return config, err
}

func (f *runFlags) workload(image string, args []string) (w foreground.Workload, err error) {
	w = foreground.Workload{Image: image, Entrypoint: f.entrypoint, Args: args, User: f.user, WorkingDir: f.workdir, Terminal: f.tty}
	if w.Env, err = parseEnv(f.env); err != nil {
		return w, err
	}
	for _, text := range f.volumes {
		volume, err := foreground.ParseVolume(text)
		if err != nil {
			return w, fmt.Errorf("-v %s: %w", text, err)
		}
		w.Volumes = append(w.Volumes, volume)
	}
	if f.readyzTimeout <= 0 {
		return w, errors.New("--readyz-timeout must be longer than zero")
	}
	if f.readyz != "" {
		if w.Probe, err = foreground.ParseProbe(f.readyz, f.readyzTimeout); err != nil {
			return w, fmt.Errorf("--readyz takes PORT[/PATH], such as 8080/readyz: %w", err)
		}
	}
	if f.cpus != "" {
		cpus, err := resource.ParseQuantity(f.cpus)
		if err != nil || cpus.Sign() <= 0 {
			return w, fmt.Errorf("--cpus %q is not a number of CPUs such as 2, 0.5 or 500m", f.cpus)
		}
		w.CPUMillis = cpus.MilliValue()
	}
	if w.MemoryBytes, err = parseBytes("--memory", f.memory); err == nil {
		w.DiskBytes, err = parseBytes("--disk", f.disk)
	}
	return w, err
}

func parseEnv(pairs []string) ([]string, error) {
	var env []string
	for _, pair := range pairs {
		key, value, given := strings.Cut(pair, "=")
		if !given {
			value, given = os.LookupEnv(key)
		}
		if !given || key == "" {
			return nil, fmt.Errorf("-e %q is neither K=V nor the name of a variable that is set", key)
		}
		env = append(env, key+"="+value)
	}
	return env, nil
}

// parseBytes reads a Kubernetes quantity, and also Docker's 512m and 2g, since nobody means thousandths of a byte.
func parseBytes(flag, text string) (int64, error) {
	quantity, err := resource.ParseQuantity(strings.NewReplacer("m", "Mi", "g", "Gi").Replace(text))
	if err != nil || quantity.Value() < 1<<20 {
		return 0, fmt.Errorf("%s %q is not a size of at least 1Mi, such as 512Mi or 2Gi", flag, text)
	}
	return quantity.Value(), nil
}

func (f *runFlags) policy(namespace string) (_ *policy.Policy, _ gateway.Secrets, err error) {
	if f.interactive && slices.Contains(f.files, "-") {
		return nil, nil, errors.New("-i and `-f -` both read standard input: put the policies in a file")
	}
	var documents []manifest.Document
	if len(f.files) > 0 {
		if documents, err = manifest.Read(f.files, os.Stdin, namespace); err != nil {
			return nil, nil, err
		}
	}
	rules, secrets, err := manifest.Policies(documents)
	if err != nil {
		return nil, nil, err
	}
	for _, text := range f.allow {
		origin, err := policy.ParseAllow(text)
		if err != nil {
			return nil, nil, fmt.Errorf("--allow: %w", err)
		}
		rules = append(rules, policy.Rule{Origin: origin.String(), Source: "--allow " + origin.String()})
	}
	p, err := policy.New(1, rules)
	return p, secrets, err
}
