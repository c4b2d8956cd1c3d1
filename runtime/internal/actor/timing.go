package actor

import "time"

// Timing says where the time of a start went.
type Timing struct {
	HeadStart HeadStart
	Steps     []Step

	mark time.Time
}

// Step is one part of a start: snapshot, queue, prepare, init, launch, afterRestore, readyz or ingress.
type Step struct {
	Name string
	Took time.Duration
}

// Timing describes the start, once Run or Restore has returned.
func (a *Actor) Timing() Timing { return a.timing }

func (t *Timing) start() { t.mark = time.Now() }

func (t *Timing) lap(name string) {
	now := time.Now()
	t.Steps, t.mark = append(t.Steps, Step{name, now.Sub(t.mark)}), now
}
