package suite

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
)

const (
	ready       = v1alpha1.ConditionReady
	fetchFailed = v1alpha1.ConditionStartupFetchFailed
)

var revisionTests = []func(*world){
	onlyRuntimeInputsMakeARevision,
	newActorsUseTheLastGoodRevision,
	unusedRevisionsAreCollected,
	deniedFetchIsNamedAndRetriedOnAGrant,
	failureStaysOnShowThroughBackOff,
	failedPullIsRetried,
	supersededBuildIsCancelled,
	failedGoldenSnapshotIsReported,
	missingSecretsAreNamedAndAwaited,
	agentGetsPinnedAccessAndVariables,
	agentFollowsItsTemplate,
}

func onlyRuntimeInputsMakeARevision(w *world) {
	w.withCoder()
	first := w.source(coder).ReadyRevision
	w.worker.MoveTag("example.com/coder")
	w.restart()
	w.apply(egress("q", "b.test"), template("coder", "", uses("q"), "spares: 3", "idleTimeout: 5m"))
	w.ready(coder)
	w.Equal(first, w.source(coder).LatestRevision)
	w.Equal(1, w.worker.Calls(standin.Run))
	w.Equal(1, w.worker.Calls(standin.ResolveImage))
	w.create(coder, "old")
	w.Equal(5*time.Minute, w.sandbox("old").Activation.GetIdleTimeout().AsDuration())

	w.apply(template("coder", "EDIT=1"))
	w.ready(coder)
	w.NotEqual(first, w.source(coder).ReadyRevision)
	w.create(coder, "new")
	image := func(name string) string { return w.sandbox(name).Workload.GetContainers()[0].GetImage() }
	w.Contains(image("old"), "@sha256:")
	w.NotEqual(image("old"), image("new"))
}

func newActorsUseTheLastGoodRevision(w *world) {
	w.withCoder()
	good, boot := w.source(coder).ReadyRevision, w.block(standin.Boot, "coder")
	w.submit(template("coder", "EXIT=1"))
	w.Equal(metav1.ConditionFalse, w.condition(coder, ready).Status, "no reader sees the condition from before the edit")
	w.create(coder, "pending")
	boot.open()
	w.await(coder, ready, v1alpha1.ReasonContainerExited)
	w.Equal(metav1.ConditionFalse, w.condition(coder, fetchFailed).Status)
	w.create(coder, "failed")
	w.Equal(good, w.actor("pending").Status.Revision)
	w.Equal(good, w.actor("failed").Status.Revision)

	builds := w.worker.Calls(standin.Run)
	w.apply(template("coder", ""))
	w.ready(coder)
	w.Equal(good, w.source(coder).LatestRevision)
	w.Equal(builds, w.worker.Calls(standin.Run), "undoing an edit reuses the revision")
}

func unusedRevisionsAreCollected(w *world) {
	w.withCoder("a1")
	w.suspend("a1")
	old := "revision/" + w.source(coder).ReadyRevision
	w.worker.MoveTag("example.com/coder")
	w.apply(template("coder", "EDIT=1"))
	w.ready(coder)
	middle := "revision/" + w.source(coder).ReadyRevision
	w.apply(template("coder", "EDIT=2"))
	w.eventually("the revision without actors goes", func() bool { return !w.exists(middle) })
	w.True(w.exists(old))
	w.Len(w.worker.Images(), 2, "the newest revision shares the image")
	w.resume("a1")

	w.remove("actor/a1")
	w.eventually("the revision goes with its last actor", func() bool { return !w.exists(old) })
	w.Len(w.worker.Images(), 1)
	w.Len(w.worker.Snapshots(), 1)
	w.remove(coder)
	w.eventually("the last revision goes", func() bool { return len(w.store.List(v1alpha1.KindRevision, "")) == 0 })
	w.Empty(w.worker.Images())
	w.Empty(w.worker.Snapshots())
	w.Empty(w.worker.Records())
}

func deniedFetchIsNamedAndRetriedOnAGrant(w *world) {
	for name, onDenial := range map[string]string{"exits": "", "hangs": "hang", "retries": "retry"} {
		ref := "sandboxtemplate/" + name
		w.apply(egress(name, "a.test"), template(name, "FETCH=https://skills.test ON_DENIAL="+onDenial, uses(name)))
		w.Contains(w.await(ref, ready, v1alpha1.ReasonStartupFetchFailed).Message, "skills.test", name)
		shown := w.condition(ref, fetchFailed)
		w.Equal(metav1.ConditionTrue, shown.Status)
		w.Equal(v1alpha1.ReasonDenied, shown.Reason)
		build := workerid.BuildOf(store.Get[*v1alpha1.Revision](w.store, w.key("revision/"+w.source(ref).LatestRevision)))

		w.submit(egress(name, "skills.test"))
		w.create(ref, name)
		w.ready(ref)
		w.Equal(metav1.ConditionFalse, w.condition(ref, fetchFailed).Status)
		w.Contains(w.worker.Records(), build)
	}
}

func failureStaysOnShowThroughBackOff(w *world) {
	w.config.BuildRetry = time.Millisecond
	w.restart()
	w.apply(template("coder", "FETCH=https://skills.test"))
	w.await(coder, ready, v1alpha1.ReasonStartupFetchFailed)
	var flaps atomic.Int32
	defer w.store.Watch(func(change store.Change) {
		if condition.Of(v1alpha1.ConditionsOf(change.Object())).Reason != v1alpha1.ReasonStartupFetchFailed {
			flaps.Add(1)
		}
	})()
	builds := w.worker.Calls(standin.Run)
	w.eventually("the build is retried", func() bool { return w.worker.Calls(standin.Run) >= builds+3 })
	w.Zero(flaps.Load())
	w.Len(w.worker.Records(), 1, "every attempt has the same id")
}

func failedPullIsRetried(w *world) {
	w.config.BuildRetry = time.Millisecond
	w.restart()
	w.refuse(standin.ResolveImage, status.Error(codes.Unknown, "the registry is down"))
	w.apply(template("coder", ""))
	w.Equal("the registry is down", w.await(coder, ready, v1alpha1.ReasonImagePullFailed).Message)
	w.worker.Inject(standin.ResolveImage, nil)
	w.ready(coder)
}

func supersededBuildIsCancelled(w *world) {
	pull := w.block(standin.ResolveImage, "")
	w.apply(template("coder", ""))
	w.reached(pull)
	w.worker.Inject(standin.ResolveImage, nil)
	w.apply(template("coder", "FETCH=https://skills.test ON_DENIAL=hang"))
	w.await(coder, ready, v1alpha1.ReasonStartupFetchFailed)
	hung := w.source(coder).LatestRevision

	w.apply(template("coder", "EDIT=1"))
	w.ready(coder)
	w.eventually("the superseded revision goes", func() bool { return !w.exists("revision/" + hung) })
	w.Nil(w.worker.Sandbox(hung))
}

func failedGoldenSnapshotIsReported(w *world) {
	w.refuse(standin.Checkpoint, status.Error(codes.Internal, "no space left on device"))
	w.apply(template("coder", ""))
	w.Contains(w.await(coder, ready, v1alpha1.ReasonSnapshotFailed).Message, "no space left")
	w.Nil(w.worker.Sandbox(w.source(coder).LatestRevision))
}

func missingSecretsAreNamedAndAwaited(w *world) {
	artifact := fmt.Sprintf(`artifacts: [{mountPath: /skills, secretRef: {name: git}, git: {url: "https://git.test/a", commit: %s}}]`, strings.Repeat("a", 40))
	w.apply(template("coder", "", artifact, "imagePullSecrets: [{name: registry}]"))
	w.Contains(w.await(coder, ready, v1alpha1.ReasonReferenceNotFound).Message, "Secret/registry")
	w.apply(document(v1alpha1.KindSecret, "registry", `stringData: {.dockerconfigjson: "{}"}`))
	w.Contains(w.await(coder, fetchFailed, v1alpha1.ReasonCredentialUnavailable).Message, "/skills")
	w.apply(secret("git", "password"))
	w.create(coder, "a1")

	sandbox := w.sandbox("a1")
	w.Equal("password", string(sandbox.Workload.GetArtifacts()[0].GetSecret()["token"]))
	w.Equal([][]byte{[]byte("{}")}, sandbox.Activation.GetDockerConfigs())
	w.False(w.reaches("a1", "git.test"), "the artifact's access is the fetcher's alone")
	w.Empty(sandbox.Policy.GetSecrets())
}

func agentGetsPinnedAccessAndVariables(w *world) {
	servers := `mcpServers: [{name: my-docs, url: "https://mcp.test/mcp", headersFrom: [{name: X-Api-Key, secretKeyRef: {name: mcp, key: token}}]}]`
	w.apply(secret("llm", "one"), secret("mcp", "two"), egress("p", "a.test"),
		template("base", "OPENAI_API_KEY=own", uses("p")), agent("helper", pinnedModel, servers))
	w.create(helper, "a1")
	sandbox := w.sandbox("a1")
	for name, value := range map[string]string{
		"SLUICE_MODEL_BASE_URL": "https://llm.test/v1", "OPENAI_BASE_URL": "https://llm.test/v1", "ANTHROPIC_BASE_URL": "https://llm.test",
		"OPENAI_API_KEY": "own", "ANTHROPIC_API_KEY": "sluice-placeholder", "SLUICE_MCP_MY_DOCS_URL": "https://mcp.test/mcp",
		"SLUICE_MCP_SERVERS": `[{"name":"my-docs","url":"https://mcp.test/mcp"}]`,
	} {
		w.Equal(value, sandbox.Env(name), name)
	}
	w.Equal([]string{"X-Api-Key"}, sandbox.Decide("https://mcp.test/mcp/call").Headers)
	w.Equal("two", sandbox.Secret("mcp"))
	w.False(w.reaches("a1", "llm.test/admin"))
	w.False(w.reaches("a1", "a.test"), "an agent does not take its template's grants")
}

func agentFollowsItsTemplate(w *world) {
	mount := `artifacts: [{mountPath: /skills, oci: {reference: "example.com/a@sha256:` + strings.Repeat("a", 64) + `"}}]`
	w.apply(agent("helper", mount))
	w.Equal(v1alpha1.ReasonReferenceNotFound, w.condition(helper, ready).Reason)
	w.apply(template("base", "", mount))
	w.Contains(w.await(helper, ready, v1alpha1.ReasonInvalidSpec).Message, "overlaps")
	w.apply(template("base", "EDIT=1"))
	w.create(helper, "a1")
	w.Equal("1", w.sandbox("a1").Env("EDIT"))
	w.Len(w.sandbox("a1").Workload.GetArtifacts(), 1)
}
