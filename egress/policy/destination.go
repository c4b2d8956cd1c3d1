package policy

import (
	"strings"

	"github.com/sluice-dev/sluice/egress/audit"
)

// DestinationOf describes for a user what a record's actor asked for. It is empty for a record with no host.
func DestinationOf(r audit.Record) string {
	switch {
	case r.Host == "":
		return ""
	case r.Protocol == audit.DNS:
		return "lookup of " + r.Host
	case r.MethodOverride != "":
		r.Method += " as " + r.MethodOverride
	}
	return strings.TrimSpace(r.Method + " " + OriginOf(r) + r.Path)
}
