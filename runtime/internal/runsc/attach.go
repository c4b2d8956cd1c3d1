package runsc

import (
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// ErrGone is the error of Attach for a sandbox that has ended. Exit says what is known of that.
var ErrGone = errors.New("the sandbox has ended")

// Attach takes over a sandbox that another process started with these containers. Recover should follow if it
// MayBePaused.
func (s *Sandbox) Attach(containers []specs.Spec) error {
	if err := s.claimHost(); err != nil {
		return err
	}
	// The number of a process that has ended may be another's by now, so only those in the cgroup are believed.
	members := s.cgroup().processes()
	watchMember := func(pid int) *hostProcess {
		if !slices.Contains(members, pid) {
			return nil
		}
		return watchProcess(pid)
	}
	for index := range containers {
		st, err := s.readState(index)
		if err != nil {
			return err
		}
		s.gofers = append(s.gofers, watchMember(st.GoferPID))
		if index == 0 {
			s.controlSocket = st.Sandbox.ControlSocket
			if s.sentry = watchMember(st.Sandbox.PID); s.sentry == nil {
				s.end(Exit{Code: killedCode, Crashed: true, Unseen: true})
				return ErrGone
			}
		}
	}
	s.holdFilestores()
	s.root, s.started, s.attached = containers[0], len(containers), true
	if err := s.restoreCPULimit(); err != nil {
		return err
	}
	for index := range s.started {
		go s.watch(index)
	}
	return nil
}

// restoreCPULimit is for after runsc may have been killed during a checkpoint, for which it raises the limit.
func (s *Sandbox) restoreCPULimit() error {
	if err := s.cgroup().limitCPU(s.root); err != nil {
		return fmt.Errorf("limit the sandbox's CPU: %w", err)
	}
	return nil
}
