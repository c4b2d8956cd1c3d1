package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/control"
)

func checkJSONOutput(output string) error {
	if output != "" && output != "json" {
		return fmt.Errorf("-o %q is not json", output)
	}
	return nil
}

func egressCommand(g *globals) *cobra.Command {
	var (
		follow, deniedOnly, list bool
		output, uid              string
	)
	command := &cobra.Command{
		Use:   "egress NAME|KIND/NAME [-f] [--denied] [--list] [--uid UID] [-o json]",
		Short: "Show the audit log of an actor, a job, a pod, or a source's golden build",
		Long: `Show the audit log of an actor, a job, a pod, or a source's golden build.

A log stays for the worker's --audit-retention after its object is deleted. NAME means the object that has the name now,
or else the last one that had it. --list shows all that had it, and --uid reads the log of one.`,
		Args: arguments(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := g.parseSandbox(args[0])
			if err != nil {
				return err
			}
			if err := checkJSONOutput(output); err != nil {
				return err
			}
			ref := control.Ref(t.kind, g.namespace, t.name)
			if list {
				return printAuditLogs(command.Context(), g, t, uid, output)
			}
			show := func(message *servicev1.EgressResponse) error {
				if uid := message.GetDeletedUid(); uid != "" {
					tell(fmt.Sprintf("%s has been deleted: this is the retained log of its UID %s", t, uid))
					return nil
				}
				var record audit.Record
				// A gap may hide denials.
				if err := json.Unmarshal([]byte(message.GetRecordJson()), &record); err != nil || deniedOnly && record.Verdict != audit.Denied && record.Verdict != audit.Gap {
					return err
				}
				line := message.GetRecordJson()
				if output == "" {
					line = recordLine(record)
				}
				_, err := fmt.Println(line)
				return err
			}
			return suggestSource(command.Context(), g, t, g.control().Egress(command.Context(), &servicev1.EgressRequest{Ref: ref, Follow: follow, Uid: uid}, show))
		},
	}
	flags := command.Flags()
	flags.BoolVarP(&follow, "follow", "f", false, "go on to show new records")
	flags.BoolVar(&deniedOnly, "denied", false, "show only what was denied, and the gaps")
	flags.BoolVar(&list, "list", false, "list the objects that have had this name and still have a log")
	flags.StringVar(&uid, "uid", "", "show the log of the object that had this name and this `UID`")
	flags.StringVarP(&output, "output", "o", "", "json, for one record a line")
	command.MarkFlagsMutuallyExclusive("list", "follow")
	command.MarkFlagsMutuallyExclusive("list", "denied")
	return command
}

func recordLine(r audit.Record) string {
	line, since := fmt.Sprintf("%s  %-7s  ", timeText(r.Time), r.Verdict), timeText(r.Since)
	if r.Verdict == audit.Gap {
		return printable.Line(fmt.Sprintf("%s%d records are missing since %s  %s: %s", line, r.Omitted, since, r.Cause, r.Detail))
	}
	if line += policy.DestinationOf(r); r.Summary && r.Host == "" {
		line += "other hosts"
	}
	add := func(present bool, text string) {
		if present {
			line += "  " + text
		}
	}
	add(r.QueryType != "", r.QueryType)
	add(r.Status != 0, strconv.Itoa(r.Status))
	add(r.Cause != "", strings.TrimSuffix(string(r.Cause)+": "+r.Detail, ": "))
	add(r.Rule != "", "["+r.Rule+"]")
	add(r.Artifact != "", "[artifact "+r.Artifact+"]")
	add(r.Credential != "", "[credential "+r.Credential+"]")
	add(r.Count != 0 && !r.Summary, fmt.Sprintf("(%d more since %s)", r.Count, since))
	add(r.Summary, fmt.Sprintf("(%d since %s, too many different ones to list)", r.Count, since))
	add(r.Omitted != 0, fmt.Sprintf("(%d records before this one are missing)", r.Omitted))
	return printable.Line(line)
}

func timeText(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func explainCommand(g *globals) *cobra.Command {
	var method, output string
	command := &cobra.Command{
		Use:   "explain NAME|KIND/NAME URL",
		Short: "Say whether a request would be allowed, and by which rule",
		Long: `Say whether a request would be allowed, and by which rule. Nothing is sent or looked up, so the address guard
may still refuse a name that is allowed here. The exit code is 0 for either answer.`,
		Args: arguments(2, 2),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := g.parseSandbox(args[0])
			if err != nil {
				return err
			}
			if err := checkJSONOutput(output); err != nil {
				return err
			}
			answer, err := g.control().Explain(command.Context(), t.kind, g.namespace, t.name, strings.ToUpper(method), args[1])
			if err != nil {
				return err
			}
			if output == "json" {
				return encode(output, answer)
			}
			fmt.Println(printable.Text(explanationText(answer)))
			return nil
		},
	}
	command.Flags().StringVarP(&method, "method", "X", http.MethodGet, "the request's method")
	command.Flags().StringVarP(&output, "output", "o", "", "json")
	return command
}

func explanationText(e policy.Explanation) string {
	if !e.Allowed {
		text := fmt.Sprintf("denied (%s): %s", e.Cause, e.Detail)
		if e.Fix != "" {
			text += "\nto allow it, add to an EgressPolicy's destinations:\n  " + e.Fix
		}
		return text
	}
	text := fmt.Sprintf("allowed by %s (%s)", e.Rule, e.Origin)
	if e.Intercepted {
		text += "\nthe gateway terminates TLS and decides each request"
	}
	if len(e.Headers) > 0 {
		text += "\nthe gateway sets: " + strings.Join(e.Headers, ", ")
	}
	return text
}
