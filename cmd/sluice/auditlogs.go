package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/control"
)

// loggedObject is a line of `egress --list`.
type loggedObject struct {
	UID     string     `json:"uid"`
	Created *time.Time `json:"created,omitempty"`
	Deleted *time.Time `json:"deleted,omitempty"`
	Expires *time.Time `json:"expires,omitempty"`
}

func optionalTime(t *timestamppb.Timestamp) *time.Time {
	if t == nil {
		return nil
	}
	return new(t.AsTime())
}

func printAuditLogs(ctx context.Context, g *globals, t target, uid, output string) error {
	logs, err := g.control().AuditLogs(ctx, control.Ref(t.kind, g.namespace, t.name), uid)
	if err != nil {
		return err
	}
	var objects []loggedObject
	for _, log := range logs {
		objects = append(objects, loggedObject{log.GetUid(), optionalTime(log.GetCreated()), optionalTime(log.GetDeleted()), optionalTime(log.GetExpires())})
	}
	if len(objects) == 0 {
		return fmt.Errorf("there is no audit log of %s in the namespace %s", t, g.namespace)
	}
	if output == "json" {
		for _, o := range objects {
			if err := json.NewEncoder(os.Stdout).Encode(o); err != nil {
				return err
			}
		}
		return nil
	}
	cell := func(t *time.Time) string {
		if t == nil {
			return "-"
		}
		return timeText(*t)
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(out, "UID\tCREATED\tDELETED\tEXPIRES")
	for _, o := range objects {
		fmt.Fprintf(out, "%s\t%s\t%s\t%s\n", printable.Line(o.UID), cell(o.Created), cell(o.Deleted), cell(o.Expires))
	}
	return out.Flush()
}
