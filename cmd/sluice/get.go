package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

type getFlags struct {
	output               string
	watch, allNamespaces bool
}

func getCommand(g *globals) *cobra.Command {
	f := &getFlags{}
	command := &cobra.Command{
		Use:   "get KIND[/NAME] [-o json|yaml|name] [-w]",
		Short: "List resources, or show one",
		Args:  arguments(1, 2),
		RunE: func(command *cobra.Command, args []string) error {
			t, err := parseTarget(args)
			if err != nil {
				return err
			}
			if !slices.Contains([]string{"", "json", "yaml", "name"}, f.output) {
				return fmt.Errorf("-o %q is not json, yaml or name", f.output)
			}
			return get(command.Context(), g, f, t)
		},
	}
	flags := command.Flags()
	flags.StringVarP(&f.output, "output", "o", "", "json, yaml or name (default: a table)")
	flags.BoolVarP(&f.watch, "watch", "w", false, "go on to show each change")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "list every namespace")
	return command
}

func get(ctx context.Context, g *globals, f *getFlags, t target) (err error) {
	client, namespace := g.control(), g.namespace
	if f.allNamespaces && t.name == "" {
		namespace = ""
	}
	table := &table{kind: t.kind, namespaces: namespace == ""}
	if f.watch {
		return client.Watch(ctx, &servicev1.Filter{Kind: string(t.kind), Namespace: namespace, Name: t.name}, func(event control.Event) error {
			if f.output == "yaml" {
				fmt.Println("---")
			}
			return f.show(table, event.Object, event.Deleted)
		})
	}
	if t.name != "" {
		obj, err := client.Get(ctx, t.kind, namespace, t.name)
		if err != nil {
			return err
		}
		return f.show(table, obj, false)
	}

	objects, err := client.List(ctx, t.kind, namespace)
	switch {
	case err != nil:
		return err
	case f.output == "json" || f.output == "yaml":
		return encode(f.output, struct {
			metav1.TypeMeta
			Items []v1alpha1.Object `json:"items"`
		}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, append([]v1alpha1.Object{}, objects...)})
	case f.output == "name":
		for _, obj := range objects {
			fmt.Println(targetOf(obj))
		}
	case len(objects) == 0:
		tell("no " + t.kind.Plural() + " found")
	default:
		table.print(objects, false)
	}
	return nil
}

func (f *getFlags) show(table *table, obj v1alpha1.Object, deleted bool) error {
	switch f.output {
	case "":
		table.print([]v1alpha1.Object{obj}, deleted)
	case "name":
		fmt.Println(targetOf(obj))
	default:
		return encode(f.output, obj)
	}
	return nil
}

func encode[T any](format string, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	text = append(text, '\n')
	if err == nil && format == "yaml" {
		text, err = yaml.JSONToYAML(text)
	}
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	return err
}
