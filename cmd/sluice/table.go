package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// table prints objects of one kind. Its columns only widen, so the rows of a watch stay roughly in line.
type table struct {
	kind       v1alpha1.Kind
	namespaces bool
	widths     []int
}

type cell struct{ heading, text string }

func (t *table) print(objects []v1alpha1.Object, deleted bool) {
	var rows [][]string
	for _, obj := range objects {
		cells := t.cells(obj, deleted)
		headings, texts := make([]string, len(cells)), make([]string, len(cells))
		for i, c := range cells {
			headings[i], texts[i] = c.heading, printable.Line(cmp.Or(c.text, "-"))
		}
		if t.widths == nil {
			t.widths, rows = make([]int, len(cells)), append(rows, headings)
		}
		rows = append(rows, texts)
	}
	for _, row := range rows {
		for i, text := range row {
			t.widths[i] = max(t.widths[i], len(text))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, text := range row {
			fmt.Fprintf(&line, "%-*s   ", t.widths[i], text)
		}
		fmt.Println(strings.TrimRight(line.String(), " "))
	}
}

func (t *table) cells(obj v1alpha1.Object, deleted bool) []cell {
	var cells []cell
	if t.namespaces {
		cells = append(cells, cell{"NAMESPACE", obj.GetNamespace()})
	}
	last := cell{"AGE", age(obj.GetCreationTimestamp().Time)}
	if deleted {
		last.text = "deleted"
	} else if obj.GetDeletionTimestamp() != nil {
		last.text = "deleting"
	}
	return slices.Concat(cells, []cell{{"NAME", obj.GetName()}}, summaryOf(obj), []cell{last})
}

func age(since time.Time) string { return duration.HumanDuration(time.Since(since)) }

func summaryOf(obj v1alpha1.Object) []cell {
	condition := func(kind string) (status, reason string) {
		if c := meta.FindStatusCondition(v1alpha1.ConditionsOf(obj), kind); c != nil {
			return string(c.Status), c.Reason
		}
		return "", ""
	}
	ready, reason := condition(v1alpha1.ConditionReady)
	switch obj := obj.(type) {
	case *corev1.Secret:
		return []cell{{"KEYS", strings.Join(slices.Sorted(maps.Keys(obj.Data)), ",")}}
	case *v1alpha1.EgressPolicy:
		enforced, _ := condition(v1alpha1.ConditionEnforced)
		return []cell{{"DESTINATIONS", strconv.Itoa(len(obj.Spec.Destinations))}, {"ENFORCED", enforced}}
	case *v1alpha1.WorkerPool:
		return []cell{{"READY", fmt.Sprintf("%d/%d", obj.Status.ReadyReplicas, *cmp.Or(obj.Spec.Replicas, new(int32(1))))}, {"REASON", reason}}
	case v1alpha1.Source:
		_, grants := condition(v1alpha1.ConditionGrantsApplied)
		return []cell{{"READY", ready}, {"REASON", reason}, {"GRANTS", grants}, {"REVISION", obj.SourceStatus().ReadyRevision}}
	case *v1alpha1.Revision:
		return []cell{{"SOURCE", obj.Spec.SourceRef.String()}, {"PHASE", string(obj.Status.Phase)}, {"REASON", reason}}
	case *v1alpha1.ModelGateway:
		var routes []string
		for _, route := range obj.Spec.Routes {
			routes = append(routes, route.Name)
		}
		return []cell{{"READY", ready}, {"REASON", reason}, {"ROUTES", strings.Join(routes, ",")}}
	case *v1alpha1.AgentSandbox:
		phase, exit := cmp.Or(obj.Status.Phase, v1alpha1.SandboxPending), ""
		if obj.Status.ExitCode != nil {
			exit = strconv.Itoa(int(*obj.Status.ExitCode))
		}
		return []cell{{"PHASE", string(phase)}, {"REASON", reason}, {"EXIT", exit}, {"MODEL-EGRESS", string(obj.Spec.ModelEgress)}}
	case *v1alpha1.Actor:
		phase := cmp.Or(obj.Status.Phase, v1alpha1.ActorPending)
		return []cell{{"PHASE", string(phase)}, {"READY", ready}, {"REASON", reason}, {"REVISION", obj.Status.Revision}}
	}
	return nil
}
