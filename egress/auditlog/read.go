package auditlog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/internal/journal"
)

// reader is how far one caller has read a log.
type reader struct {
	log *Log
	at  [len(partFiles)]journal.Position
	// passed counts the decisions of each rotating part that have been shown, as records or as a gap.
	passed [rotating]uint64
	// lost counts what has been shown of each gap.
	lost [maxGaps]uint64
}

// source is the next line of a journal, or a gap.
type source struct {
	line []byte
	time time.Time
	// rest is nil for a gap.
	rest *journal.Lines
}

// Read calls each for every record and gap, as JSON, oldest first. With follow, it goes on until the context ends or
// the owner is deleted.
func (l *Log) Read(ctx context.Context, follow bool, each func(line []byte) error) error {
	l.mu.Lock()
	l.append(l.folder.drain()...)
	l.mu.Unlock()
	r := reader{log: l}
	for {
		sources, wake, err := r.news(follow)
		if err == nil {
			err = merge(slices.Clone(sources), each)
		}
		for _, s := range sources {
			if s.rest != nil {
				s.rest.Close()
			}
		}
		if err != nil || wake == nil {
			return err
		}
		select {
		case <-wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// news opens what has not been shown. The channel is closed when there is more, and is nil when there will be none.
func (r *reader) news(follow bool) (sources []*source, wake <-chan struct{}, err error) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flush()
	for p, j := range l.journals {
		lines, err := j.Since(&r.at[p])
		if err != nil {
			return sources, nil, fmt.Errorf("read the audit log: %w", err)
		}
		sources = append(sources, &source{rest: lines})
	}
	for p, t := range l.state.Tallies {
		if t.Dropped.Count > r.passed[p] {
			t.Dropped.Count -= r.passed[p]
			sources = append(sources, gapSource(t.Dropped, audit.Rotated, rotatedDetails[p]))
		}
		r.passed[p] = l.state.Tallies[p].total()
	}
	for i, g := range l.state.Gaps[:min(len(l.state.Gaps), maxGaps)] {
		if g.Lost.Count > r.lost[i] {
			g.Lost.Count, r.lost[i] = g.Lost.Count-r.lost[i], g.Lost.Count
			sources = append(sources, gapSource(g.Lost, audit.WriteFailed, g.Error))
		}
	}
	if !follow || l.retired {
		return sources, nil, nil
	}
	if l.wake == nil {
		l.wake = make(chan struct{})
	}
	return sources, l.wake, nil
}

var rotatedDetails = [rotating]string{
	allowedPart:    "allowed requests made room for newer ones",
	credentialPart: "requests with a credential made room for newer ones",
	accessPart:     "calls into the actor made room for newer ones",
	deniedPart:     "denials made room for newer ones",
}

func gapRecord(s span, cause audit.Cause, detail string) audit.Record {
	return audit.Record{Time: s.Until, Verdict: audit.Gap, Cause: cause, Detail: detail, Omitted: s.Count, Since: s.Since}
}

func gapSource(s span, cause audit.Cause, detail string) *source {
	return &source{line: bytes.TrimSpace(encode(gapRecord(s, cause, detail))), time: s.Until}
}

// advance leaves the source with no line at its end.
func (s *source) advance() (err error) {
	for s.line = nil; s.rest != nil; {
		if s.line, err = s.rest.Next(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the audit log: %w", err)
		}
		var record struct {
			Time time.Time `json:"time"`
		}
		// A crash may have cut a line short.
		if json.Unmarshal(s.line, &record) == nil {
			s.time = record.Time
			break
		}
	}
	return nil
}

func merge(sources []*source, each func([]byte) error) error {
	for _, s := range sources {
		if s.rest != nil {
			if err := s.advance(); err != nil {
				return err
			}
		}
	}
	for {
		if sources = slices.DeleteFunc(sources, func(s *source) bool { return s.line == nil }); len(sources) == 0 {
			return nil
		}
		oldest := slices.MinFunc(sources, func(a, b *source) int { return a.time.Compare(b.time) })
		if err := each(oldest.line); err != nil {
			return err
		}
		if err := oldest.advance(); err != nil {
			return err
		}
	}
}
