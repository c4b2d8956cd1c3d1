package v1alpha1

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/sluice-dev/sluice/egress/model"
)

// maxPatternSteps bounds the programs that the denyPatterns of one apply compile to.
const maxPatternSteps = 1_000_000

// PatternBudget holds the regular expressions of one apply to a limit before Validate compiles them, since a few bytes
// such as a{999} become a thousand steps. Its zero value is ready.
//
// +kubebuilder:object:generate=false
type PatternBudget struct{ steps int }

// Validate charges an object's patterns, and validates the object if they are within the limit.
func (b *PatternBudget) Validate(obj Object) field.ErrorList {
	gateway, ok := obj.(*ModelGateway)
	if !ok {
		return Validate(obj)
	}
	for i, route := range gateway.Spec.Routes {
		if route.Guardrails == nil {
			continue
		}
		for _, text := range route.Guardrails.DenyPatterns {
			b.steps += model.PatternSteps(text)
			if b.steps > maxPatternSteps {
				return field.ErrorList{field.Invalid(field.NewPath("spec", "routes").Index(i).Child("guardrails", "denyPatterns"), nil, fmt.Sprintf(
					"the patterns of this apply compile to more than %d steps: use fewer, or smaller counts in {}", maxPatternSteps))}
			}
		}
	}
	return Validate(obj)
}
