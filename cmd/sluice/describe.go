package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

func describeCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "describe KIND/NAME",
		Short: "Show a resource with its conditions and events",
		Args:  arguments(1, 2),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := parseObject(args)
			if err != nil {
				return err
			}
			client := g.control()
			obj, err := client.Get(command.Context(), t.kind, g.namespace, t.name)
			if err != nil {
				return err
			}
			events, err := client.Events(command.Context(), t.kind, g.namespace, t.name)
			if err != nil {
				return err
			}
			text, err := describe(obj, events)
			fmt.Print(printable.Text(text))
			return err
		},
	}
}

func describe(obj v1alpha1.Object, events []control.ObjectEvent) (string, error) {
	var out strings.Builder
	cells := (&table{namespaces: true}).cells(obj, false)
	for _, c := range append([]cell{{"KIND", string(v1alpha1.KindOf(obj))}}, cells...) {
		if c.text != "" {
			fmt.Fprintf(&out, "%-14s%s\n", c.heading[:1]+strings.ToLower(c.heading[1:])+":", c.text)
		}
	}
	if err := describeFields(&out, obj); err != nil {
		return "", err
	}
	if conditions := v1alpha1.ConditionsOf(obj); len(conditions) > 0 {
		out.WriteString("Conditions:\n")
		for _, c := range conditions {
			fmt.Fprintf(&out, "  %s=%s  %s  (%s)\n", c.Type, c.Status, c.Reason, age(c.LastTransitionTime.Time))
			if c.Message != "" {
				out.WriteString(indent(c.Message, "    "))
			}
		}
	}
	if len(events) > 0 {
		out.WriteString("Events:\n")
		for _, e := range events {
			fmt.Fprintf(&out, "  %s ago  %s  %s  x%d  %s\n", age(e.Time), e.Type, e.Reason, e.Count, printable.Line(e.Message))
		}
	}
	return out.String(), nil
}

// describeFields writes the spec and the status as YAML, without the conditions, which have a section of their own.
func describeFields(out *strings.Builder, obj v1alpha1.Object) error {
	var sections struct {
		Spec, Status map[string]json.RawMessage
	}
	text, err := json.Marshal(obj)
	if err == nil {
		err = json.Unmarshal(text, &sections)
	}
	delete(sections.Status, "conditions")
	write := func(title string, fields map[string]json.RawMessage) {
		if err == nil && len(fields) > 0 {
			text, err = yaml.Marshal(fields)
			out.WriteString(title + ":\n" + indent(string(text), "  "))
		}
	}
	write("Spec", sections.Spec)
	write("Status", sections.Status)
	return err
}

func indent(text, margin string) string {
	return margin + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n"+margin) + "\n"
}
