package printer

import (
	"fmt"
	"time"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// process is a row of `sluice ps`, as JSON.
type process struct {
	ID        string    `json:"id"`
	Container string    `json:"container"`
	PID       uint32    `json:"pid"`
	User      string    `json:"user"`
	Command   []string  `json:"command"`
	Started   time.Time `json:"started"`
	Terminal  bool      `json:"terminal"`
	// State is Running, Exited or TimedOut.
	State    string `json:"state"`
	ExitCode *int32 `json:"exitCode,omitempty"`
}

// Processes prints what exec has started in an actor.
func (p *Printer) Processes(all []*workerv1.Process) error {
	listed, rows := []process{}, [][]string{{"ID", "CONTAINER", "PID", "USER", "STATE", "EXIT", "STARTED", "COMMAND"}}
	for _, one := range all {
		entry := process{
			ID: one.GetProcessId(), Container: one.GetContainer(), PID: one.GetPid(), User: one.GetUser(), Command: one.GetCommand(),
			Started: one.GetStarted().AsTime(), Terminal: one.GetTerminal(), State: "Running", ExitCode: one.ExitCode,
		}
		exit := "-"
		if one.ExitCode != nil {
			if entry.State, exit = "Exited", fmt.Sprint(one.GetExitCode()); one.GetTimedOut() {
				entry.State = "TimedOut"
			}
		}
		listed = append(listed, entry)
		rows = append(rows, []string{
			entry.ID, entry.Container, fmt.Sprint(entry.PID), entry.User, entry.State, exit, timeText(entry.Started), workerv1.CommandLine(entry.Command),
		})
	}
	if p.Format == JSON {
		return encode(p, listed)
	}
	return p.table(rows)
}
