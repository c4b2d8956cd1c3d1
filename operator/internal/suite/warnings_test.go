package suite

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/standin"
)

// said returns the warnings of an apply, and those of them that make its wait fail.
func said(results []*servicev1.Applied) (warnings, withheld []string) {
	for _, result := range results {
		warnings, withheld = append(warnings, result.Warnings...), append(withheld, result.Withheld...)
	}
	return warnings, withheld
}

// warns requires that there is one warning for each of beginnings, and no other.
func (w *world) warns(warnings []string, beginnings ...string) {
	w.Helper()
	w.Len(warnings, len(beginnings))
	for _, beginning := range beginnings {
		w.True(slices.ContainsFunc(warnings, func(text string) bool { return strings.HasPrefix(text, beginning) }), "%q in %q", beginning, warnings)
	}
}

func (w *world) warningsOf(documents ...string) []string {
	w.Helper()
	warnings, _ := said(w.apply(documents...))
	return warnings
}

func (w *world) withheldBy(documents ...string) []string {
	w.Helper()
	_, withheld := said(w.apply(documents...))
	return withheld
}

func secretWith(name, data string) string {
	return document(v1alpha1.KindSecret, name, "stringData: {"+data+"}")
}

func TestApplyNamesEverySandboxWhoseGrantsAreWithheld(t *testing.T) {
	for _, h := range holders {
		t.Run(h.name, func(t *testing.T) {
			c, _ := withHolder(t, h)
			who := map[string]string{"pod": "pod/web", "job": "agentsandbox/j", "actor": coder, "build": coder}[h.name]
			c.warns(c.withheldBy(egress("q", authenticated("a.test", "other")), secret("other", "two")), who+": Conflict: ")
			c.warns(c.withheldBy(egress("p", authenticated("a.test", "token"))), who+": Conflict: ")
			c.warns(c.withheldBy(secret("token", "three")), who+": Conflict: ")
			// Either half of this change alone is in conflict.
			c.apply(egress("q", authenticated("b.test", "other")))
			c.Empty(c.warningsOf(egress("p", authenticated("b.test", "token")), egress("q", authenticated("a.test", "other"))))

			c.remove("egresspolicy/q")
			c.warns(c.withheldBy(egress("p", "c.test")), who+": PolicyNotFound: EgressPolicy/q")
			c.Empty(c.warningsOf(egress("unrelated", "c.test")))
			c.Empty(c.warningsOf(egress("q", "b.test")))
		})
	}
}

func TestApplyFindsAConflictWithPinnedAccessBeforeTheImageIsPulled(t *testing.T) {
	c := newCluster(t)
	c.block(standin.ResolveImage, "")
	c.warns(c.withheldBy(secret("llm", "one"), secret("x", "two"), egress("p", authenticated("llm.test", "x")),
		template("base", ""), agent("helper", pinnedModel, uses("p"))), "agent/helper: Conflict: ")
}

func TestApplyWarnsOfEachMissingReferenceAndOfNoneThatItSupplies(t *testing.T) {
	const (
		commit   = "0123456789012345678901234567890123456789"
		artifact = `artifacts: [{mountPath: /skills, git: {url: "https://git.test/r", commit: "` + commit + `"}, secretRef: {name: login}}]`
		server   = `mcpServers: [{name: docs, url: "https://mcp.test", headersFrom: [{name: X-Key, secretKeyRef: {name: docs, key: token}}]}]`
		routed   = "model: {gatewayRef: {name: models}, route: fast}"
	)
	base, wrongKey := template("base", ""), func(name string) string { return secretWith(name, "username: a") }
	for name, r := range map[string]struct {
		// user refers to what absent, partial and whole stand for, in those three states.
		user, partial, whole string
		absent, lacking      string
	}{
		"a policy's Secret": {
			egress("p", authenticated("a.test", "s"), authenticated("b.test", "s")), wrongKey("s"), secret("s", "a"),
			"egresspolicy/p: Secret/s does not exist", `egresspolicy/p: Secret/s has no key "token"`,
		},
		"a route's key": {
			modelGateway("default"), wrongKey("llm"), secret("llm", "a"),
			"modelgateway/models: Secret/llm does not exist", `modelgateway/models: Secret/llm has no key "token"`,
		},
		"a model's key": {
			base + agent("helper", pinnedModel), wrongKey("llm"), secret("llm", "a"),
			"agent/helper: Secret/llm does not exist", `agent/helper: Secret/llm has no key "token"`,
		},
		"an MCP server's header": {
			base + agent("helper", server), wrongKey("docs"), secret("docs", "a"),
			"agent/helper: Secret/docs does not exist", `agent/helper: Secret/docs has no key "token"`,
		},
		"a pull Secret": {
			job("j", "imagePullSecrets: [{name: pull}]"), wrongKey("pull"), secretWith("pull", `.dockerconfigjson: "{}"`),
			"agentsandbox/j: Secret/pull does not exist", `agentsandbox/j: Secret/pull has no key ".dockerconfigjson"`,
		},
		"an artifact's Secret": {
			template("coder", "", artifact), wrongKey("login"), secretWith("login", "username: a, password: b"),
			coder + ": Secret/login does not exist", coder + `: Secret/login has no key "password"`,
		},
		"a route": {
			secret("llm", "a") + base + agent("helper", routed), modelGateway("slow"), modelGateway("fast"),
			"agent/helper: ModelGateway/models does not exist", `agent/helper: ModelGateway/models has no route "fast"`,
		},
		"a template": {agent("helper"), "", base, "agent/helper: SandboxTemplate/base does not exist", ""},
		"a pool": {
			template("coder", "", "workerPoolRef: {name: general}"), "", document(v1alpha1.KindWorkerPool, "general", "spec: {replicas: 1}"),
			coder + ": WorkerPool/general does not exist", "",
		},
		"a source": {
			document(v1alpha1.KindActor, "a1", "spec: {sourceRef: {kind: SandboxTemplate, name: base}}"), "", base,
			"actor/a1: SandboxTemplate/base does not exist", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t).asUser(true)
			dryRun := func(documents ...string) []string {
				results, err := c.client.Apply(c.ctx, c.parse(documents...), control.ApplyOptions{DryRun: true})
				c.NoError(err)
				warnings, _ := said(results)
				return warnings
			}
			c.warns(dryRun(r.user), r.absent)
			c.Empty(dryRun(r.user, r.whole))
			c.warns(c.warningsOf(r.user), r.absent)
			c.Empty(c.warningsOf(r.user, r.whole))
			c.Empty(c.warningsOf(r.user))
			if r.partial != "" {
				c.warns(dryRun(r.partial), r.lacking)
				c.warns(c.warningsOf(r.partial), r.lacking)
				c.warns(c.warningsOf(r.user), r.lacking)
			}
		})
	}
}

func TestAUserWithNoRightToSecretsIsWarnedByTheOperator(t *testing.T) {
	c := newCluster(t)
	c.apply(secretWith("partial", "other: a"), secretWith("llm", "other: a"), secret("whole", "a"))
	c.asUser(false)
	c.warns(c.warningsOf(
		egress("p", authenticated("a.test", "absent"), authenticated("b.test", "partial"), authenticated("c.test", "whole")),
		template("coder", "", "imagePullSecrets: [{name: partial}]"),
	), "egresspolicy/p: Secret/absent does not exist", `egresspolicy/p: Secret/partial has no key "token"`, coder+": Secret/partial of imagePullSecrets has no key")
}
