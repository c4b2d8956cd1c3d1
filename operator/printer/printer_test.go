package printer_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/printer"
	"github.com/sluice-dev/sluice/operator/roots"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func TestTextFromAServerNeitherControlsTheTerminalNorBeginsALine(t *testing.T) {
	const text = "\x1b[2J\nforged"
	actor := &v1alpha1.Actor{Status: v1alpha1.ActorStatus{Revision: text}}
	failed := &v1alpha1.Actor{Status: v1alpha1.ActorStatus{Conditions: []metav1.Condition{{Message: text}}}}
	record, err := json.Marshal(audit.Record{Verdict: audit.Denied, Host: "example.com", Path: text})
	require.NoError(t, err)
	for name, show := range map[string]func(*printer.Printer) error{
		"get":      func(p *printer.Printer) error { return p.Object(actor) },
		"describe": func(p *printer.Printer) error { return p.Describe(failed, []*servicev1.Event{{Message: text}}) },
		"egress":   func(p *printer.Printer) error { return p.Record(string(record), true) },
		"list":     func(p *printer.Printer) error { return p.AuditLogs([]*workerv1.AuditLog{{Uid: text}}) },
		"explain":  func(p *printer.Printer) error { return p.Explanation(policy.Explanation{Detail: "\x1b[2J forged"}) },
		"roots": func(p *printer.Printer) error {
			return p.Roots(roots.Status{Step: roots.Adding, Waiting: 1, WaitingFor: []string{text}}, []roots.Holder{{Name: text}})
		},
		"usage": func(p *printer.Printer) error {
			return p.Usage(model.Report{Entries: []model.Entry{{Account: model.Account{Route: text}}}}, []*servicev1.ActorUsage{{Name: text}})
		},
		"ps": func(p *printer.Printer) error {
			return p.Processes([]*workerv1.Process{{Command: []string{text}, User: text}})
		},
		"apply": func(p *printer.Printer) error {
			return p.Applied([]*servicev1.Applied{{Ref: &servicev1.ObjectRef{Name: text}}}, control.ApplyOptions{})
		},
	} {
		var out strings.Builder
		require.NoError(t, show(&printer.Printer{Out: &out}), name)
		assert.Contains(t, out.String(), "forged", name)
		assert.NotContains(t, out.String(), "\x1b", name)
		assert.NotContains(t, out.String(), "\nforged", name)
	}
}
