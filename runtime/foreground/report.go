package foreground

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
)

// Bounds on what a run remembers.
const (
	maxReportRecords = 100_000
	maxDenials       = 50
)

// runReport gathers what a run says at its end: its denials, and the files of --report and --learn.
type runReport struct {
	config Config
	// Each file is nil unless it was asked for.
	reportFile, learnFile *os.File
	learner               *policy.Learner

	mu sync.Mutex
	// protected holds the records that firsts has picked, and records the newest of the others.
	firsts             auditlog.Firsts
	protected, records []audit.Record
	dropped            int
	denials            []denial
	// unlisted counts the denials that did not fit in the list.
	unlisted int
}

// denial is the denied records that one line sums up.
type denial struct {
	what, remedy string
	count        int
}

// newRunReport opens the files before the workload runs, so that a run is not wasted, and so that a workload which has
// their directory as a volume cannot redirect the writes.
func newRunReport(config Config, umask fs.FileMode) (r *runReport, err error) {
	r = &runReport{config: config, learner: policy.NewLearner(), records: []audit.Record{}}
	if r.reportFile, err = openOutput(config.ReportFile, umask); err == nil {
		r.learnFile, err = openOutput(config.LearnFile, umask)
	}
	return r, err
}

// openOutput returns nil for no path. It keeps the old content until there is new.
func openOutput(path string, umask fs.FileMode) (*os.File, error) {
	if path == "" {
		return nil, nil
	}
	how := os.O_WRONLY | os.O_APPEND
	if !isDevice(path) {
		how |= os.O_CREATE | unix.O_NOFOLLOW
	}
	file, err := os.OpenFile(path, how, 0o644&^umask)
	if errors.Is(err, unix.ELOOP) {
		return nil, fmt.Errorf("cannot write %s: it is a symbolic link, which an earlier workload may have left", path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return file, nil
}

func isDevice(path string) bool {
	return slices.Contains([]string{"/dev", "/dev/fd"}, filepath.Dir(path))
}

func writeOutput(file *os.File, content []byte) error {
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && !isDevice(file.Name()) {
		if err := file.Truncate(0); err != nil {
			return err
		}
	}
	_, err := file.Write(content)
	return errors.Join(err, file.Close())
}

func (r *runReport) observe(record audit.Record) {
	if r.learnFile != nil {
		r.learner.Observe(record)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.reportFile == nil:
	case r.firsts.Take(record):
		r.protected = append(r.protected, record)
	default:
		if len(r.records) == maxReportRecords {
			r.records, r.dropped = r.records[1:], r.dropped+1
		}
		r.records = append(r.records, record)
	}
	if record.Verdict != audit.Denied {
		return
	}
	d := denial{what: cmp.Or(policy.DestinationOf(record), "a connection") + " (" + string(record.Cause) + ")", remedy: record.Detail}
	if line := policy.Suggest(record); line != "" {
		d.remedy = "to allow it: " + line
	}
	i := slices.IndexFunc(r.denials, func(other denial) bool { return other.what == d.what })
	switch {
	case i >= 0:
		r.denials[i].count++
	case len(r.denials) < maxDenials:
		d.count = 1
		r.denials = append(r.denials, d)
	default:
		r.unlisted++
	}
}

// finish is called once the sandbox is gone, with what ended it.
func (r *runReport) finish(ready bool, end error) error {
	if len(r.denials) > 0 {
		var list strings.Builder
		list.WriteString("denied during this run:")
		for _, d := range r.denials {
			fmt.Fprintf(&list, "\n  %dx %s: %s", d.count, d.what, d.remedy)
		}
		if r.unlisted > 0 {
			fmt.Fprintf(&list, "\n  and %d more", r.unlisted)
		}
		r.config.Tell(list.String())
	}
	failure, _ := errors.AsType[*actor.Failure](end)
	return errors.Join(r.writeReport(conditionsOf(ready, failure)), r.writeLearned())
}

// condition has the JSON form, the types and the reasons of an Actor's conditions.
type condition struct {
	Type               string    `json:"type"`
	Status             string    `json:"status"`
	LastTransitionTime time.Time `json:"lastTransitionTime"`
	Reason             string    `json:"reason"`
	Message            string    `json:"message"`
}

func conditionsOf(ready bool, failure *actor.Failure) []condition {
	now := time.Now().UTC().Truncate(time.Second)
	readiness := condition{"Ready", "False", now, "Preparing", "the start was interrupted"}
	fetch := condition{"StartupFetchFailed", "False", now, "NoFailedFetch", ""}
	switch {
	case ready:
		readiness.Status, readiness.Reason, readiness.Message = "True", "Ready", ""
	case failure != nil:
		readiness.Reason, readiness.Message = string(failure.Reason), failure.Message
		if failure.Fetch != nil {
			fetch.Status, fetch.Reason, fetch.Message = "True", failure.Fetch.Reason, failure.Fetch.Message
		}
	}
	return []condition{readiness, fetch}
}

func (r *runReport) writeReport(conditions []condition) error {
	if r.reportFile == nil {
		return nil
	}
	r.records = slices.Concat(r.protected, r.records)
	slices.SortStableFunc(r.records, func(a, b audit.Record) int { return a.Time.Compare(b.Time) })
	text, err := json.MarshalIndent(struct {
		Conditions []condition    `json:"conditions"`
		Egress     []audit.Record `json:"egress"`
		// EgressDropped counts the oldest records, which did not fit. None of them was a first.
		EgressDropped int `json:"egressDropped,omitempty"`
	}{conditions, r.records, r.dropped}, "", "  ")
	if err != nil {
		return err
	}
	return writeOutput(r.reportFile, append(text, '\n'))
}

func (r *runReport) writeLearned() error {
	if r.learnFile == nil {
		return nil
	}
	origins := r.learner.Origins()
	if len(origins) == 0 {
		// A policy needs a destination. This one is reserved never to exist, so the file applies and grants nothing.
		origins = []string{"https://nothing.invalid"}
		r.config.Tell("the workload used no destination, so " + r.learnFile.Name() + " allows only a name that cannot exist")
	} else {
		r.config.Tell(fmt.Sprintf("writing %d learned destinations to %s: review them before use", len(origins), r.learnFile.Name()))
	}
	text, err := r.config.EncodeLearned(origins)
	if err != nil {
		return err
	}
	return writeOutput(r.learnFile, text)
}
