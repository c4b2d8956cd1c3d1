package auditlog

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice-dev/sluice/egress/audit"
)

const (
	// foldInterval is how often counts are written, and so what a killed process can lose of them.
	foldInterval = 5 * time.Second
	// maxFolding is how many different records are watched for repeats.
	maxFolding = 512
	// maxSummaries is how many summaries name a host. The rest differ only in what the policy chooses.
	maxSummaries = 64
)

// span is a number of decisions, and the times of the first and the last.
type span struct {
	Count uint64    `json:"count,omitempty"`
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

func (s *span) add(later span) {
	if later.Count == 0 {
		return
	}
	if s.Count == 0 {
		s.Since = later.Since
	}
	s.Count, s.Until = s.Count+later.Count, later.Until
}

// spanOf returns the decisions that a stored record stands for.
func spanOf(r audit.Record) span {
	return span{Count: max(r.Count, 1), Since: cmp.Or(r.Since, r.Time), Until: r.Time}
}

// counts are the decisions that wait to be written as a number. The keys have no time.
type counts map[audit.Record]*span

// records returns a record for each count that is not zero, oldest first, and sets the counts to zero.
func (c counts) records() []audit.Record {
	var records []audit.Record
	for r, s := range c {
		if s.Count > 0 {
			r.Count, r.Since, r.Until = s.Count, s.Since, s.Until
			records, *s = append(records, r), span{}
		}
	}
	slices.SortFunc(records, func(a, b audit.Record) int { return a.Since.Compare(b.Since) })
	return records
}

// folder counts repeats, and sums up what comes too fast to be listed. It holds no memory once both have stopped.
type folder struct {
	repeats, summaries counts
}

// repeat counts r if it is one.
func (f *folder) repeat(r audit.Record, now time.Time) bool {
	s := f.repeats[r]
	if s != nil {
		s.add(span{1, now, now})
	}
	return s != nil
}

// watch looks out for repeats of r from now on. It returns the counts that had to make room.
func (f *folder) watch(r audit.Record) (due []audit.Record) {
	if len(f.repeats) >= maxFolding {
		due, f.repeats = f.repeats.records(), nil
	}
	if f.repeats == nil {
		f.repeats = counts{}
	}
	if f.repeats[r] == nil {
		f.repeats[r] = &span{}
	}
	return due
}

func (f *folder) summarize(r audit.Record, now time.Time) {
	key := audit.Record{
		Summary: true, Protocol: r.Protocol, Verdict: r.Verdict, Cause: r.Cause, Host: r.Host, Port: r.Port,
		Rule: r.Rule, Wildcard: r.Wildcard, Credential: r.Credential, Artifact: r.Artifact, Requester: r.Requester,
	}
	if f.summaries[key] == nil && len(f.summaries) >= maxSummaries {
		key.Host, key.Port = "", 0
	}
	if f.summaries == nil {
		f.summaries = counts{}
	}
	if f.summaries[key] == nil {
		f.summaries[key] = &span{}
	}
	f.summaries[key].add(span{1, now, now})
}

// drain returns every count so far.
func (f *folder) drain() []audit.Record {
	due := append(f.repeats.records(), f.summaries.records()...)
	f.summaries = nil
	return due
}

// forgetQuiet stops watching the records that have not come again since the last drain.
func (f *folder) forgetQuiet() {
	maps.DeleteFunc(f.repeats, func(_ audit.Record, s *span) bool { return s.Count == 0 })
	if len(f.repeats) == 0 {
		f.repeats = nil
	}
}
