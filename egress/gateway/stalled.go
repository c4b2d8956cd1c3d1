package gateway

import (
	"fmt"
	"time"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/policy"
)

// pendingDial is a connection to an origin that is being made.
type pendingDial struct {
	target policy.Target
	begun  time.Time
}

// attempting notes an attempt until the function that it returns is called.
func (s *Session) attempting(t policy.Target) (ended func()) {
	a := &pendingDial{t, time.Now()}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attempts == nil {
		s.attempts = map[*pendingDial]struct{}{}
	}
	s.attempts[a] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.attempts, a)
	}
}

// Stalled describes, as failures, the origins that have left a connection unanswered for at least this long. A client
// often gives up before the gateway does, and then no record has named the origin yet.
func (s *Session) Stalled(least time.Duration) []audit.Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	var records []audit.Record
	for a := range s.attempts {
		if waited := time.Since(a.begun); waited >= least {
			records = append(records, tidy(audit.Record{
				Time: s.g.now(), Protocol: a.target.Protocol, Host: a.target.Host, Port: a.target.Port,
				Verdict: audit.Failed, Cause: audit.Unreachable, Detail: fmt.Sprintf("no answer after %.1f s", waited.Seconds()),
			}))
		}
	}
	return records
}
