package suite

import "github.com/sluice-dev/sluice/operator/api/v1alpha1"

const (
	coder   = "sandboxtemplate/coder"
	helper  = "agent/helper"
	applied = v1alpha1.ConditionGrantsApplied
)

// withHelper starts the actor a1 of an agent that has a pinned model and the policy p, which allows a.test.
func (w *world) withHelper() {
	w.apply(secret("llm", "model-key"), egress("p", "a.test"), template("base", ""), agent("helper", pinnedModel, uses("p")))
	w.create(helper, "a1")
}

// withCoder starts actors of a template that has the policy p, which allows a.test.
func (w *world) withCoder(actors ...string) {
	w.apply(egress("p", "a.test"), template("coder", "", uses("p")))
	w.ready(coder)
	w.create(coder, actors...)
}
