package soak_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/manifest"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// toggle grants or revokes an origin, and then has a witness, which may be suspended, try it.
func (s *soak) toggle(o *origin, witness *actor) operation {
	kind := "revoke"
	if o.granted = !o.granted; o.granted {
		kind = "grant"
		o.era.Add(1)
	}
	return operation{kind, o.URL, func(ctx context.Context, _ bool) error { return s.apply(ctx, s.policy()) }, func() error {
		if !o.granted {
			o.era.Add(1)
		}
		witness.awake.Store(true)
		allowed, answer, err := s.fetch(witness, o)
		if err == nil && allowed != o.granted {
			err = fmt.Errorf("%s is allowed: %t, and answered %q", witness.name, allowed, answer)
		}
		return err
	}}
}

func (s *soak) policy() string {
	rules := []string{"https://unused.test"}
	for _, o := range s.origins {
		if o.granted {
			rules = append(rules, o.rule)
		}
	}
	return rig.Policy("origins", rules...)
}

func (s *soak) apply(ctx context.Context, documents ...string) error {
	read, err := manifest.Read([]string{"-"}, strings.NewReader(rig.Manifest(documents...)), namespace)
	if err != nil {
		return err
	}
	var objects []v1alpha1.Object
	for _, document := range read {
		objects = append(objects, document.Object)
	}
	_, err = s.api.Apply(ctx, objects, control.ApplyOptions{Wait: true})
	return err
}
