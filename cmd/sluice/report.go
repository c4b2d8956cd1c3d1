package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/runtime/actor"
)

// Bounds on what a run remembers.
const (
	maxReportRecords = 100_000
	maxDenials       = 50
)

// runReport gathers what a run says at its end: its denials, and the files of --report and --learn.
type runReport struct {
	reportPath, learnPath string
	learner               *policy.Learner

	mu      sync.Mutex
	records []audit.Record
	dropped int
	denials []denial
	// unlisted counts the denials that did not fit in the list.
	unlisted int
}

// denial is the denied records that one line sums up.
type denial struct {
	what, remedy string
	count        int
}

// newRunReport checks that the files can be written, so that a run is not wasted.
func newRunReport(reportPath, learnPath string) (*runReport, error) {
	for _, path := range []string{reportPath, learnPath} {
		if path == "" {
			continue
		}
		info, err := os.Stat(path)
		switch {
		case errors.Is(err, os.ErrNotExist):
			err = unix.Access(filepath.Dir(path), unix.W_OK)
		case err == nil && info.IsDir():
			err = unix.EISDIR
		}
		if err != nil {
			return nil, fmt.Errorf("cannot write %s: %w", path, err)
		}
	}
	return &runReport{reportPath: reportPath, learnPath: learnPath, learner: policy.NewLearner(), records: []audit.Record{}}, nil
}

func (r *runReport) observe(record audit.Record) {
	if r.learnPath != "" {
		r.learner.Observe(record)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reportPath != "" {
		if len(r.records) == maxReportRecords {
			r.records, r.dropped = r.records[1:], r.dropped+1
		}
		r.records = append(r.records, record)
	}
	if record.Verdict != audit.Denied {
		return
	}
	d := denial{what: cmp.Or(destinationOf(record), "a connection") + " (" + string(record.Cause) + ")", remedy: record.Detail}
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
		tell(list.String())
	}
	failure, _ := errors.AsType[*actor.Failure](end)
	return errors.Join(r.writeReport(conditionsOf(ready, failure)), r.writeLearned())
}

func conditionsOf(ready bool, failure *actor.Failure) []metav1.Condition {
	condition := func(kind string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
		return metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message, LastTransitionTime: metav1.Now()}
	}
	readiness := condition(v1alpha1.ConditionReady, metav1.ConditionFalse, v1alpha1.ReasonPreparing, "the start was interrupted")
	fetch := condition(v1alpha1.ConditionStartupFetchFailed, metav1.ConditionFalse, v1alpha1.ReasonNoFailedFetch, "")
	switch {
	case ready:
		readiness = condition(readiness.Type, metav1.ConditionTrue, v1alpha1.ReasonReady, "")
	case failure != nil:
		readiness.Reason, readiness.Message = string(failure.Reason), failure.Message
		if failure.Fetch != nil {
			fetch = condition(fetch.Type, metav1.ConditionTrue, failure.Fetch.Reason, failure.Fetch.Message)
		}
	}
	return []metav1.Condition{readiness, fetch}
}

func (r *runReport) writeReport(conditions []metav1.Condition) error {
	if r.reportPath == "" {
		return nil
	}
	text, err := json.MarshalIndent(struct {
		Conditions []metav1.Condition `json:"conditions"`
		Egress     []audit.Record     `json:"egress"`
		// EgressDropped counts the oldest records, which did not fit.
		EgressDropped int `json:"egressDropped,omitempty"`
	}{conditions, r.records, r.dropped}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(r.reportPath, append(text, '\n'), 0o644)
}

func (r *runReport) writeLearned() error {
	if r.learnPath == "" {
		return nil
	}
	origins := r.learner.Origins()
	if len(origins) == 0 {
		// A policy needs a destination. This one is reserved never to exist, so the file applies and grants nothing.
		origins = []string{"https://nothing.invalid"}
		tell("the workload used no destination, so " + r.learnPath + " allows only a name that cannot exist")
	} else {
		tell(fmt.Sprintf("writing %d learned destinations to %s: review them before use", len(origins), r.learnPath))
	}
	var documents [][]byte
	for chunk := range slices.Chunk(origins, v1alpha1.MaxDestinations) {
		learned := v1alpha1.KindEgressPolicy.New().(*v1alpha1.EgressPolicy)
		if learned.Name = "learned"; len(documents) > 0 {
			learned.Name += "-" + strconv.Itoa(len(documents)+1)
		}
		for _, origin := range chunk {
			learned.Spec.Destinations = append(learned.Spec.Destinations, v1alpha1.Destination{Origin: origin})
		}
		text, err := yaml.Marshal(learned)
		if err != nil {
			return err
		}
		documents = append(documents, text)
	}
	return os.WriteFile(r.learnPath, bytes.Join(documents, []byte("---\n")), 0o644)
}
