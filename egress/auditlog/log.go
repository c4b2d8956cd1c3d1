// Package auditlog stores audit records: it folds repeats into counts, keeps first records out of a flood's reach, counts
// what it cannot keep, retains the logs of deleted actors, and ships every record to a file.
package auditlog

import (
	"bytes"
	"context"
	"encoding/json"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/internal/journal"
)

// part is one of a log's journals. Each record is in one, so a flood of one kind pushes out only its own kind.
type part int

const (
	allowedPart part = iota
	credentialPart
	deniedPart
	// accessPart holds the calls into an actor, which its workload cannot add to.
	accessPart
	// protectedPart holds what Firsts picks, and never rotates.
	protectedPart
	// flatPart is a log in the layout that has no directory. It is only read.
	flatPart

	// rotating is how many parts rotate, and they come first.
	rotating = protectedPart
)

var partFiles = [...]string{
	allowedPart: "allowed", credentialPart: "credential", deniedPart: "denied", accessPart: "access", protectedPart: "protected", flatPart: "flat",
}

const (
	// partBytes is what each rotating part may take on disk.
	partBytes = 8 << 20
	// Each rotating part lists listRate different records a second, and sums up the rest.
	listRate  = 500
	listBurst = 5000
	// flushDelay is how long a record that is not protected may wait in memory, and so what a killed process can lose.
	flushDelay = 50 * time.Millisecond
	flushBytes = 64 << 10
)

func partOf(r audit.Record) part {
	switch {
	case r.Requester != "":
		return accessPart
	case r.Credential != "":
		return credentialPart
	case r.Verdict == audit.Denied:
		return deniedPart
	}
	return allowedPart
}

// Log is the audit log of one id. While it is idle it holds no descriptor, buffer or timer.
type Log struct {
	store *Store
	// The store's lock guards users. Both locks are held to change name.
	users int

	mu sync.Mutex
	// name is the log's directory, within the store's.
	name     string
	journals [len(partFiles)]*journal.Journal
	state    state
	// stored is true once the state is on disk, and unsaved while it differs from that.
	stored, unsaved bool
	// firsts is nil until a record needs it.
	firsts  *Firsts
	folder  folder
	limits  [rotating]*rate.Limiter
	pending [rotating]batch
	// Each timer is nil unless it is running.
	flushTimer, foldTimer *time.Timer
	// wake is closed at the next change, and is nil unless someone follows.
	wake chan struct{}
	// retired is true once the owner has been deleted.
	retired bool
}

// batch is lines that wait to be written, and what each stands for.
type batch struct {
	lines []byte
	spans []span
}

func (l *Log) dir() string { return filepath.Join(l.store.dir, l.name) }

// SetOwner says whose log this is. The kind of an owner that is known already stays as it is.
func (l *Log) SetOwner(owner Owner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	known := l.state.Owner
	if known.Kind = owner.Kind; known != owner {
		l.state.Owner, l.state.Created, l.unsaved = owner, time.Now().UTC(), true
		l.flushSoon()
	}
}

// Add is an audit.Sink. It sets the time anew, so that the order of the times is the order of the log.
func (l *Log) Add(r audit.Record) {
	r.Time = time.Time{}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	switch {
	case r.Requester != "" && r.Protocol != audit.PortForward:
		l.append(r)
		l.flush()
		return
	case l.protect(r):
		l.append(l.folder.watch(r)...)
	case l.folder.repeat(r, now.UTC()):
	case l.limits[partOf(r)].AllowN(now, 1):
		l.append(append(l.folder.watch(r), r)...)
	default:
		l.folder.summarize(r, now.UTC())
		l.store.metrics.summarized.Inc()
	}
	l.foldSoon()
}

// protect writes r at once if it is a first. If that fails r is an ordinary record, and the next like it is the first.
func (l *Log) protect(r audit.Record) bool {
	if !eligible(r) || l.firsts == nil && l.loadFirsts() != nil {
		return false
	}
	p, ok := l.firsts.find(r)
	if !ok {
		return false
	}
	r.Time = time.Now().UTC()
	if _, err := l.write(protectedPart, encode(r)); err != nil {
		return false
	}
	l.firsts.occupy(p)
	l.store.shipper.ship(l.state.Owner, r, true)
	l.notify()
	return true
}

func (l *Log) loadFirsts() error {
	firsts := &Firsts{}
	err := l.journals[protectedPart].Read(context.Background(), false, func(line []byte) error {
		var r audit.Record
		// A crash may have cut a line short.
		if json.Unmarshal(line, &r) == nil {
			firsts.Take(r)
		}
		return nil
	})
	if err == nil {
		l.firsts = firsts
	}
	return err
}

// encode returns a line, with its line break.
func encode[Line audit.Record | shippedRecord](record Line) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	// Otherwise a path of < would take six times its length.
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(record) // Strings, numbers and this age's times always encode.
	return line.Bytes()
}

// append adds records to the rotating parts. Like all that follow, it needs the lock.
func (l *Log) append(records ...audit.Record) {
	for _, r := range records {
		r.Time = time.Now().UTC()
		b := &l.pending[partOf(r)]
		b.lines, b.spans = append(b.lines, encode(r)...), append(b.spans, spanOf(r))
		l.store.shipper.ship(l.state.Owner, r, false)
		if len(b.lines) >= flushBytes {
			l.flush()
		} else {
			l.flushSoon()
		}
		l.notify()
	}
}

func (l *Log) notify() {
	if l.wake != nil {
		close(l.wake)
		l.wake = nil
	}
}

func (l *Log) flushSoon() {
	if l.flushTimer == nil {
		l.flushTimer = time.AfterFunc(flushDelay, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.flushTimer = nil
			l.flush()
		})
	}
}

func (l *Log) foldSoon() {
	if l.foldTimer == nil {
		l.foldTimer = time.AfterFunc(foldInterval, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.foldTimer = nil
			l.folder.forgetQuiet()
			if l.append(l.folder.drain()...); l.folder.repeats != nil {
				l.foldSoon()
			}
		})
	}
}

// flush writes the lines that are waiting, and counts those that it cannot.
func (l *Log) flush() {
	for p, b := range l.pending {
		if len(b.spans) == 0 {
			continue
		}
		written, err := l.write(part(p), b.lines)
		tally := &l.state.Tallies[p]
		if written.Rotated {
			tally.rotate()
		}
		var lost span
		for i, s := range b.spans {
			if i < written.Lines {
				tally.Current.add(s)
			} else {
				lost.add(s)
			}
		}
		if lost.Count > 0 {
			l.store.metrics.lost.Add(float64(lost.Count))
			if l.state.lose(lost, err) {
				l.store.log.Error("audit records are being lost", "log", l.name, "actor", l.state.Owner.Name, "error", err)
			}
		}
		l.pending[p], l.unsaved = batch{}, true
	}
	_ = l.save() // The store keeps a log that is unsaved in memory, and tries again.
}

// write gives a new log its directory and its owner first, so that no crash leaves records that are nobody's.
func (l *Log) write(p part, lines []byte) (journal.Written, error) {
	if !l.stored {
		l.unsaved = true
		if err := l.save(); err != nil {
			return journal.Written{}, err
		}
	}
	return l.journals[p].Append(lines)
}

func (l *Log) save() error {
	if !l.unsaved {
		return nil
	}
	err := l.state.save(l.dir())
	if err == nil {
		l.stored, l.unsaved = true, false
	}
	return err
}

// sync writes all that is in memory, and reports whether it could.
func (l *Log) sync() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.append(l.folder.drain()...)
	l.flush()
	for _, timer := range []*time.Timer{l.flushTimer, l.foldTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	l.flushTimer, l.foldTimer, l.folder = nil, nil, folder{}
	return !l.unsaved
}
