// Package foreground runs one workload with no daemon, on this process's streams and signals, as `sluice run` does.
package foreground

import (
	"log/slog"
	"os"
	"syscall"

	"github.com/google/uuid"

	"github.com/sluice-dev/sluice/egress/gateway"
	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/readyz"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/runsc"
	"github.com/sluice-dev/sluice/runtime/machine"
)

// Config describes a run.
type Config struct {
	Machine   machine.Config
	Namespace string
	Workload  Workload
	Policy    *policy.Policy
	Secrets   gateway.Secrets
	Publish   []PortMapping
	// Interactive passes standard input to the workload.
	Interactive bool
	// ReportFile, if set, gets the conditions and the audit records.
	ReportFile string
	// LearnFile, if set, allows every public destination, and gets what EncodeLearned makes of those that were used.
	LearnFile     string
	EncodeLearned func(origins []string) ([]byte, error)

	// Tell shows the user a message, parts of which come from the workload.
	Tell func(message string)
}

// Workload is the run's one container. An empty Entrypoint, User or WorkingDir leaves the image's.
type Workload struct {
	Image, Entrypoint, User, WorkingDir string
	Args, Env                           []string
	Terminal, AllowPrivilegeEscalation  bool
	Volumes                             []Volume
	// Probe may be nil.
	Probe *readyz.Probe
	// CPUMillis is zero for no limit.
	CPUMillis, MemoryBytes, DiskBytes int64
}

// Volume is a file or a directory of the host that the workload sees.
type Volume = actor.Volume

func (w Workload) container() actor.Container {
	c := actor.Container{
		Name: "main", Image: w.Image, Args: w.Args, Env: w.Env, User: w.User, WorkingDir: w.WorkingDir, Terminal: w.Terminal,
		Volumes: w.Volumes, Readyz: w.Probe, AllowPrivilegeEscalation: w.AllowPrivilegeEscalation,
		Resources: actor.Resources{CPUMillis: w.CPUMillis, MemoryBytes: w.MemoryBytes, DiskBytes: w.DiskBytes},
	}
	if w.Entrypoint != "" {
		c.Command = []string{w.Entrypoint}
	}
	return c
}

// ExpectStart makes a Run that follows within milliseconds quicker. Call it before reading the Config's files.
func ExpectStart() { runsc.ExpectStart() }

// Run returns once the sandbox is gone. An error is Sluice's own, from before the start or after the end. Run takes over
// the process's signals for good.
func Run(config Config) (Outcome, error) {
	container := config.Workload.container()
	if err := (actor.Workload{Containers: []actor.Container{container}}).Validate(); err != nil {
		return Outcome{}, err
	}
	m, err := machine.Prepare(config.Machine)
	if err != nil {
		return Outcome{}, err
	}
	ports, err := listenOnPorts(config.Publish)
	if err != nil {
		return Outcome{}, err
	}
	defer ports.close()
	m.Gateway.OwnListeners = ports.addresses()
	m.Gateway.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	host, err := m.NewHost(statedir.Runs)
	if err == nil {
		err = host.Open()
	}
	if err != nil {
		return Outcome{}, err
	}
	report, err := newRunReport(config, m.UserUmask)
	if err != nil {
		return Outcome{}, err
	}

	uid := uuid.NewString()
	job := &job{Config: config, ports: ports, signals: make(chan os.Signal, 4), started: make(chan struct{}), abandoned: make(chan struct{})}
	ready, end := job.run(host, container, actor.Options{
		Identity: actor.Identity{Name: "run-" + uid[:8], Namespace: config.Namespace, UID: uid},
		Policy:   config.Policy, Secrets: config.Secrets, Learn: config.LearnFile != "", Audit: report.observe,
	})
	err = report.finish(ready, end)
	return outcomeOf(end, ready, container.Readyz != nil, syscall.Signal(job.stoppedBy.Load())), err
}
