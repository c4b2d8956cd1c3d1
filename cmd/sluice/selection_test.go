package main

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/printer"
)

func TestAnObjectThatHasGoneIsAFailureOnlyIfItWasNamed(t *testing.T) {
	for selector, fails := range map[selectorFlag]bool{"": true, "team=a": false} {
		var out strings.Builder
		s := selection{selector: selector, out: outputFlag{Printer: &printer.Printer{Out: &out}}}
		s.add("default", target{v1alpha1.KindActor, "gone"})
		s.add("default", target{v1alpha1.KindActor, "a1"})
		err := s.each("deleted", 1, func(obj v1alpha1.Object) (v1alpha1.Object, error) {
			if obj.GetName() == "gone" {
				return nil, failure.New(codes.NotFound, "not found")
			}
			return obj, nil
		})
		assert.Equal(t, fails, err != nil, selector)
		assert.Equal(t, "actor/a1 deleted\n", out.String())
	}
}

func TestChangesOfOneKindOverlapAndArePrintedInOrder(t *testing.T) {
	var out strings.Builder
	s := selection{out: outputFlag{Printer: &printer.Printer{Out: &out}}}
	s.add("default", target{v1alpha1.KindActor, "slow"})
	s.add("default", target{v1alpha1.KindActor, "quick"})
	s.add("default", target{v1alpha1.KindEgressPolicy, "last"})
	var ended []string
	var quick sync.WaitGroup
	quick.Add(1)
	assert.NoError(t, s.each("deleted", 3, func(obj v1alpha1.Object) (v1alpha1.Object, error) {
		switch obj.GetName() {
		case "slow":
			quick.Wait()
		case "quick":
			defer quick.Done()
		}
		ended = append(ended, obj.GetName())
		return obj, nil
	}))
	assert.Equal(t, []string{"quick", "slow", "last"}, ended)
	assert.Equal(t, "actor/slow deleted\nactor/quick deleted\negresspolicy/last deleted\n", out.String())
}
