package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/internal/printable"
)

func usageCommand(g *globals) *cobra.Command {
	var (
		output string
		all    bool
	)
	command := &cobra.Command{
		Use:   "usage [-A] [-o json]",
		Short: "Show the tokens and cost of model calls, by route and caller",
		Long: `Show the tokens and cost of the calls through model gateways, by route and caller. Cost is in US dollars.
INPUT leaves out the tokens that a cache served or stored. ESTIMATED counts the requests for which the provider gave no
final count.`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			if err := checkJSONOutput(output); err != nil {
				return err
			}
			namespace, read := g.namespace, g.control().Usage
			if all {
				namespace = ""
			}
			report, err := read(command.Context(), namespace)
			if err != nil {
				return err
			}
			if output == "json" {
				return encode(output, report)
			}
			return printUsage(report)
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "", "json")
	command.Flags().BoolVarP(&all, "all-namespaces", "A", false, "show every namespace")
	return command
}

func printUsage(report model.Report) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(out, "NAMESPACE\tGATEWAY\tROUTE\tCALLER\tREQUESTS\tESTIMATED\tINPUT\tOUTPUT\tCACHE-READ\tCACHE-WRITE\tCOST")
	row := func(t model.Totals, names ...string) {
		for _, name := range names {
			fmt.Fprint(out, printable.Line(name), "\t")
		}
		fmt.Fprintf(out, "%d\t%d\t%d\t%d\t%d\t%d\t%s\n", t.Requests, t.EstimatedRequests, t.Input, t.Output, t.CacheRead, t.CacheWrite, t.CostUSD)
	}
	for _, e := range report.Entries {
		row(e.Totals, e.Namespace, e.Gateway, e.Route, cmp.Or(strings.Trim(strings.ToLower(e.Kind)+"/"+e.Name, "/"), "(earlier callers)"))
	}
	row(report.Total, "TOTAL", "", "", "")
	return out.Flush()
}
