package actor

import "encoding/json"

// ending is how a running actor failed. It outlasts the sandbox's record, because this process may die before the
// actor's owner has heard, and the next one would then take the missing sandbox for a reboot.
type ending struct {
	Tenancy     Tenancy       `json:"tenancy"`
	Name        string        `json:"name"`
	Namespace   string        `json:"namespace"`
	UID         string        `json:"uid"`
	Reason      Reason        `json:"reason"`
	Message     string        `json:"message"`
	ExitCode    *int          `json:"exitCode,omitempty"`
	OutOfMemory bool          `json:"outOfMemory,omitempty"`
	Limit       *LimitReached `json:"limit,omitempty"`
}

// fail tears down an actor that had started. It needs the operation lock.
func (a *Actor) fail(f *Failure) {
	if t, id := a.opts.Tenancy, a.opts.Identity; t.keepsFiles() && a.sandbox.workspace != nil {
		used := *t
		used.Usage = a.Usage()
		text, err := json.Marshal(ending{used, id.Name, id.Namespace, id.UID, f.Reason, f.Message, f.ExitCode, f.OutOfMemory, f.Limit})
		if err == nil {
			err = a.sandbox.workspace.RecordEnding(text)
		}
		if err != nil {
			a.logger().Warn("only this process knows how an actor ended", "error", err)
		}
	}
	_ = a.teardown(f) // Logged there, and retried.
}

// failedEarlier returns, as Done, the actors that failed under an earlier process and have no sandbox.
func (h *Host) failedEarlier(hasSandbox map[string]bool, options func(Tenancy) Options) (actors []*Actor) {
	for id, text := range h.Workspaces.Endings() {
		var e ending
		// One that was cut short was being written while the sandbox still had its record.
		if hasSandbox[id] || json.Unmarshal(text, &e) != nil || e.Tenancy.ID != id {
			continue
		}
		opts := options(e.Tenancy)
		opts.Identity, opts.Tenancy = Identity{Name: e.Name, Namespace: e.Namespace, UID: e.UID}, &e.Tenancy
		a := h.NewActor(opts)
		a.files.Source = FromWorkspace
		a.finish(phaseEnded, &Failure{Reason: e.Reason, Message: e.Message, ExitCode: e.ExitCode, OutOfMemory: e.OutOfMemory, Limit: e.Limit})
		actors = append(actors, a)
	}
	return actors
}

// forgetEnding is for an actor whose owner has asked for its end. It needs the operation lock.
func (a *Actor) forgetEnding() error {
	if a.status.outcome == nil || !a.opts.Tenancy.keepsFiles() {
		return nil
	}
	return a.host.Workspaces.ForgetEnding(a.id())
}
