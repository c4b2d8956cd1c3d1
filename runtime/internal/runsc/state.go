package runsc

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// state is the part of runsc's own record of a container that is used here.
type state struct {
	GoferPID int `json:"goferPid"`
	Sandbox  struct {
		PID           int    `json:"pid"`
		ControlSocket string `json:"controlSocketPath"`
	} `json:"sandbox"`
}

func (s *Sandbox) stateFile(index int) string {
	return filepath.Join(s.stateDir(), s.containerID(index)+"_sandbox:"+s.containerID(0)+".state")
}

func (s *Sandbox) readState(index int) (state, error) {
	var st state
	text, err := os.ReadFile(s.stateFile(index))
	if err == nil {
		err = json.Unmarshal(text, &st)
	}
	if err != nil {
		return st, fmt.Errorf("read runsc's state: %w", err)
	}
	return st, nil
}

// markRunning tells runsc that the root has started without it. It would otherwise pass no signal to an exec.
func (s *Sandbox) markRunning() error {
	var fields map[string]json.RawMessage
	text, err := os.ReadFile(s.stateFile(0))
	if err == nil {
		err = json.Unmarshal(text, &fields)
	}
	if err == nil {
		fields["status"] = json.RawMessage(`"running"`)
		text, err = json.Marshal(fields)
	}
	if err == nil {
		err = os.WriteFile(s.stateFile(0), text, 0o600)
	}
	if err != nil {
		return fmt.Errorf("change runsc's state: %w", err)
	}
	return nil
}

// track takes hold of the host processes that runsc left for a container.
func (s *Sandbox) track(index int) error {
	st, err := s.readState(index)
	if err != nil {
		return err
	}
	s.gofers = append(s.gofers, watchProcess(st.GoferPID))
	if index == 0 {
		s.controlSocket = st.Sandbox.ControlSocket
		if s.sentry = watchProcess(st.Sandbox.PID); s.sentry == nil {
			return errors.New("gVisor's process cannot be watched: Sluice needs Linux 5.8 or later")
		}
		setOOMScore(st.Sandbox.PID, lowerOwnOOMScore())
	}
	s.holdFilestores()
	return nil
}
