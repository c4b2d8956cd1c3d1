package printer

import (
	"cmp"
	"errors"
	"time"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/roots"
)

// Roots prints an installation's roots, the change that is under way, and what still trusts an old root.
func (p *Printer) Roots(status roots.Status, holders []roots.Holder) error {
	if p.Format == JSON {
		return encode(p, struct {
			roots.Status
			Holders []roots.Holder `json:"holders"`
		}{status, append([]roots.Holder{}, holders...)})
	}
	rows := [][]string{{"KIND", "ID", "STATE", "CREATED", "EXPIRES"}}
	for _, kind := range []roots.Kind{roots.Gateway, roots.Control} {
		for _, root := range status.Of(kind) {
			rows = append(rows, []string{string(kind), string(root.ID), string(root.State), timeText(root.Created), root.Expires.UTC().Format(time.DateOnly)})
		}
	}
	err := p.table(rows)
	if status.Step != "" {
		err = errors.Join(err, p.line("\n"+printable.Line(status.Progress())))
	}
	if len(holders) == 0 {
		return err
	}
	p.widths, rows = nil, [][]string{{"NAMESPACE", "ON AN OLD ROOT", "ROOT"}}
	for _, h := range holders {
		rows = append(rows, []string{h.Namespace, h.Kind + "/" + h.Name, string(cmp.Or(h.Root, "not recorded"))})
	}
	return errors.Join(err, p.line(""), p.table(rows))
}
