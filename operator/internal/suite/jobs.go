package suite

import (
	"crypto/ed25519"
	"net/http"
	"net/netip"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/egress/model"
	"github.com/sluice-dev/sluice/operator"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/workerid"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

var jobTests = []func(*world){
	jobIsAdoptedAndItsGrantsStayLive, jobWhoseStartWasLostIsNotRunAgain, pushesGiveEachActorItsOwnIdentity,
}

func job(name, fields string) string {
	return document(v1alpha1.KindAgentSandbox, name, "spec: {image: example.com/job, "+fields+"}")
}

func (w *world) job(name string) *v1alpha1.AgentSandbox {
	return store.Get[*v1alpha1.AgentSandbox](w.store, w.key("agentsandbox/"+name))
}

// granted reports whether a sandbox's policy has a rule for an origin.
func (w *world) granted(name, origin string) bool {
	for _, rule := range w.sandbox(name).Policy.GetRules() {
		if rule.GetOrigin() == origin {
			return true
		}
	}
	return false
}

func jobIsAdoptedAndItsGrantsStayLive(w *world) {
	const ref = "agentsandbox/j"
	w.apply(egress("p", "a.test"), job("j", uses("p")))
	w.ready(ref)
	w.restart()

	held := w.block(standin.ApplyPolicy, "")
	w.submit(egress("p", "b.test"))
	w.await(ref, v1alpha1.ConditionGrantsApplied, v1alpha1.ReasonApplying)
	w.await("egresspolicy/p", v1alpha1.ConditionEnforced, v1alpha1.ReasonApplying)
	held.open()
	w.await("egresspolicy/p", v1alpha1.ConditionEnforced, v1alpha1.ReasonEnforced)
	w.True(w.granted("j", "https://b.test") && !w.granted("j", "https://a.test"))

	w.remove("egresspolicy/p")
	w.await(ref, v1alpha1.ConditionGrantsApplied, v1alpha1.ReasonPolicyNotFound)
	w.Empty(w.sandbox("j").Policy.GetRules())

	w.stop()
	w.worker.Crash("j")
	w.start()
	w.Equal(metav1.ConditionTrue, w.await(ref, v1alpha1.ConditionFailed, v1alpha1.ReasonContainerExited).Status)
	w.Equal(new(int32(3)), w.job("j").Status.ExitCode)
	w.Nil(w.worker.Sandbox("j"))
}

func jobWhoseStartWasLostIsNotRunAgain(w *world) {
	w.refuse(standin.Run, status.Error(codes.Unavailable, "the connection broke"))
	w.apply(job("unanswered", ""))
	w.await("agentsandbox/unanswered", v1alpha1.ConditionFailed, v1alpha1.ReasonWorkerUnavailable)

	w.refuse(standin.Run, nil)
	w.apply(job("vanished", ""))
	w.ready("agentsandbox/vanished")
	w.stop()
	_, err := w.worker.Client.Terminate(w.ctx, &workerv1.TerminateRequest{Id: workerid.Job(w.job("vanished"))})
	w.NoError(err)
	w.start()
	w.await("agentsandbox/vanished", v1alpha1.ConditionFailed, v1alpha1.ReasonSandboxLost)
	w.Nil(w.worker.Sandbox("vanished"))
	w.Nil(w.worker.Sandbox("unanswered"))
}

func pushesGiveEachActorItsOwnIdentity(w *world) {
	public, key, err := ed25519.GenerateKey(nil)
	w.NoError(err)
	ledger, err := model.NewLedger(nil)
	w.NoError(err)
	server, err := model.NewServer(model.Options{Keys: []ed25519.PublicKey{public}, Transport: &http.Transport{}, Ledger: ledger})
	w.NoError(err)
	verifier, err := model.NewVerifier(public)
	w.NoError(err)
	w.config.Models = operator.Models{Key: key, Server: server, Ledger: ledger, Listener: netip.MustParseAddrPort("192.0.2.1:1")}
	w.restart()
	gateway := func(spec string) string { return document(v1alpha1.KindModelGateway, "models", "spec: {"+spec+"}") }
	w.apply(gateway(`routes: [{name: default, provider: openai, baseURL: "https://llm.test"}]`), egress("p", "a.test"),
		template("base", ""), agent("helper", "model: {gatewayRef: {name: models}}", uses("p")))
	w.create("agent/helper", "a1", "a2")
	w.apply(egress("p", "b.test"))
	for _, name := range []string{"a1", "a2"} {
		caller, err := verifier.Verify(w.sandbox(name).Secret("sluice.dev/caller"))
		w.NoError(err)
		w.Equal(model.Caller{Kind: "Actor", Namespace: ns, Name: name, UID: string(w.actor(name).UID), Gateway: "models", Routes: []string{"default"}}, caller)
	}

	// The old actors hold a URL that the gateway no longer has.
	w.apply(gateway("external: {service: {name: theirs}}, routes: [{name: default, provider: openai, path: /v1}]"))
	w.Empty(w.sandbox("a1").Secret("sluice.dev/caller"))
	w.ready("agent/helper")
	w.create("agent/helper", "a3")
	w.Equal("http://theirs.default.svc.cluster.local:8080/v1", w.sandbox("a3").Env("OPENAI_BASE_URL"))
	w.Equal("default/Actor/a3", w.sandbox("a3").Secret("sluice.dev/caller"))
}
