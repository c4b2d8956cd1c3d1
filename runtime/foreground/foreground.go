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
	"github.com/sluice-dev/sluice/runtime/actor"
	"github.com/sluice-dev/sluice/runtime/machine"
)

// Config describes a run.
type Config struct {
	Machine   machine.Config
	Namespace string
	Container actor.Container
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
	// TakeTerminal joins the user's terminal to the container's, and returns what gives it back.
	TakeTerminal func(master *os.File) (restore func())
}

// Outcome says how a workload ended.
type Outcome struct {
	// Ready is true if it became ready.
	Ready bool
	// Err is what ended it, which is an *actor.Failure if it exited. It is never nil.
	Err error
	// StoppedBy is the signal that asked this process to stop, or 0.
	StoppedBy syscall.Signal
}

// Run returns once the sandbox is gone. An error is Sluice's own, from before the start or after the end. Run takes over
// the process's signals for good.
func Run(config Config) (Outcome, error) {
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
	ready, end := job.run(host, actor.Options{
		Identity: actor.Identity{Name: "run-" + uid[:8], Namespace: config.Namespace, UID: uid},
		Policy:   config.Policy, Secrets: config.Secrets, Learn: config.LearnFile != "", Audit: report.observe,
	})
	err = report.finish(ready, end)
	return Outcome{Ready: ready, Err: end, StoppedBy: syscall.Signal(job.stoppedBy.Load())}, err
}
