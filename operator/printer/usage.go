package printer

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/sluice-dev/sluice/egress/model"
)

// Usage prints the tokens and cost of model calls, and their total.
func (p *Printer) Usage(report model.Report) error {
	if p.Format == JSON {
		return encode(p, report)
	}
	rows := [][]string{strings.Fields("NAMESPACE GATEWAY ROUTE CALLER REQUESTS ESTIMATED INPUT OUTPUT CACHE-READ CACHE-WRITE COST")}
	add := func(t model.Totals, row ...string) {
		for _, count := range []int64{t.Requests, t.EstimatedRequests, t.Input, t.Output, t.CacheRead, t.CacheWrite} {
			row = append(row, strconv.FormatInt(count, 10))
		}
		rows = append(rows, append(row, t.CostUSD.String()))
	}
	for _, e := range report.Entries {
		add(e.Totals, e.Namespace, e.Gateway, e.Route, cmp.Or(strings.Trim(strings.ToLower(e.Kind)+"/"+e.Name, "/"), "(earlier callers)"))
	}
	add(report.Total, "TOTAL", "", "", "")
	return p.table(rows)
}
