package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/printer"
)

// selectorFlag is -l. It is empty only if it was not given, so an unset shell variable never selects everything.
type selectorFlag string

func (s *selectorFlag) register(command *cobra.Command) {
	command.Flags().FuncP("selector", "l", "only those whose labels match a `SELECTOR`, such as team=a,tier!=free (repeatable: all must match)", func(text string) error {
		if parsed, err := labels.Parse(text); err != nil || parsed.Empty() {
			return fmt.Errorf("%w: write a selector such as team=a, team!=a, 'team in (a,b)' or team", cmp.Or(err, errors.New("it is empty")))
		}
		*s = selectorFlag(strings.TrimPrefix(string(*s)+","+text, ","))
		return nil
	})
}

// selection is the objects that a command changes, one after the other.
type selection struct {
	selector selectorFlag
	out      outputFlag
	objects  []v1alpha1.Object
	// single means that the command line names exactly one object, which -o json then prints without a List around it.
	single bool
}

func (s *selection) register(command *cobra.Command) {
	s.selector.register(command)
	s.out.register(command)
}

func (s *selection) add(namespace string, t target) {
	obj := t.kind.New()
	obj.SetNamespace(namespace)
	obj.SetName(t.name)
	s.objects = append(s.objects, obj)
	s.single = len(s.objects) == 1
}

// match adds the objects of a kind that the selector matches, if there is one.
func (s *selection) match(ctx context.Context, g *globals, kind v1alpha1.Kind) (err error) {
	if s.selector == "" {
		return nil
	}
	s.objects, err = g.client.Select(ctx, &servicev1.Filter{Kind: string(kind), Namespace: g.namespace, LabelSelector: string(s.selector)})
	if err == nil && len(s.objects) == 0 {
		tell("no " + kind.Plural() + " found")
	}
	return err
}

// outcome is that of one object's change.
type outcome struct {
	result v1alpha1.Object
	err    error
}

// begin starts the changes in order, with up to atOnce ahead of the reader. Objects of one kind are done before those of the next begin.
func (s *selection) begin(atOnce int, change func(v1alpha1.Object) (v1alpha1.Object, error)) <-chan chan outcome {
	begun := make(chan chan outcome, atOnce-1)
	go func() {
		defer close(begun)
		var running sync.WaitGroup
		for i, obj := range s.objects {
			if i > 0 && v1alpha1.KindOf(obj) != v1alpha1.KindOf(s.objects[i-1]) {
				running.Wait()
			}
			done := make(chan outcome, 1)
			begun <- done
			running.Go(func() {
				result, err := change(obj)
				done <- outcome{result, err}
			})
		}
	}()
	return begun
}

// each changes every object, whatever becomes of the others, and prints in order those that it has changed.
func (s *selection) each(verb string, atOnce int, change func(v1alpha1.Object) (v1alpha1.Object, error)) error {
	var changed []v1alpha1.Object
	var errs []error
	for done := range s.begin(atOnce, change) {
		got := <-done
		result, err := got.result, got.err
		switch {
		case s.selector != "" && control.IsNotFound(err):
			// It has gone since the list, and so no longer matches.
		case err != nil:
			errs = append(errs, err)
		case s.single || s.out.Format == printer.Text:
			errs = append(errs, s.out.Changed(result, verb))
		default:
			changed = append(changed, result)
		}
	}
	if !s.single {
		errs = append(errs, s.out.List(changed))
	}
	return errors.Join(errs...)
}
