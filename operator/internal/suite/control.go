package suite

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

var controlTests = []func(*world){
	applyIsAllOrNothing,
	dryRunStoresNothing,
	outputOfGetAppliesAgain,
	watchGivesStateThenChanges,
	execWakesASuspendedActor,
	explainUsesTheEffectivePolicy,
}

func applyIsAllOrNothing(w *world) {
	w.withCoder("a1")
	edited := func(doc string, edit func(v1alpha1.Object)) v1alpha1.Object {
		obj := w.parse(doc)[0]
		edit(obj)
		return obj
	}
	good := w.parse(egress("good", "a.test"))[0]
	for message, bad := range map[string]v1alpha1.Object{
		"paths": edited(egress("bad", "a.test"), func(obj v1alpha1.Object) {
			obj.(*v1alpha1.EgressPolicy).Spec.Destinations[0].Origin += "/v1"
		}),
		"absolute path": edited(template("bad", ""), func(obj v1alpha1.Object) {
			obj.(*v1alpha1.SandboxTemplate).Spec.Containers[0].Image = "dir:rootfs"
		}),
		"cannot change":                w.parse(document(v1alpha1.KindActor, "a1", "spec: {sourceRef: {kind: Agent, name: helper}}"))[0],
		"needs a cluster":              w.parse(document(v1alpha1.KindWorkerPool, "general", "spec: {replicas: 1}"))[0],
		"given twice":                  good,
		"the operator makes revisions": w.store.List(v1alpha1.KindRevision, ns)[0],
	} {
		_, err := w.client.Apply(w.ctx, []v1alpha1.Object{good, bad}, control.ApplyOptions{})
		w.ErrorContains(err, message)
		w.False(w.exists("egresspolicy/good"))
	}
	w.ErrorContains(w.tryDelete(v1alpha1.KindRevision, w.source(coder).ReadyRevision, false), "goes by itself")
	_, err := w.client.List(w.ctx, "Gateway", ns)
	w.ErrorContains(err, "unknown kind")
}

func dryRunStoresNothing(w *world) {
	w.apply(secret("same", "a"), secret("edited", "a"))
	writes := w.writes("")
	results, err := w.client.Apply(w.ctx, w.parse(secret("same", "a"), secret("edited", "b"), secret("new", "a")), control.ApplyOptions{DryRun: true})
	w.NoError(err)
	w.Equal([]servicev1.Applied_Result{servicev1.Applied_UNCHANGED, servicev1.Applied_CONFIGURED, servicev1.Applied_CREATED}, []servicev1.Applied_Result{results[0].Result, results[1].Result, results[2].Result})
	w.Zero(writes.Load())
}

func outputOfGetAppliesAgain(w *world) {
	w.withHelper()
	shown := map[string]string{}
	for _, ref := range []string{"secret/llm", "egresspolicy/p", "sandboxtemplate/base", helper, "actor/a1"} {
		obj, err := w.client.Get(w.ctx, w.key(ref).Kind, ns, w.key(ref).Name)
		w.NoError(err)
		text, err := yaml.Marshal(obj)
		w.NoError(err)
		shown[ref] = string(text)
		w.Equal(servicev1.Applied_UNCHANGED, w.apply(shown[ref])[0].Result, ref)
	}
	w.Contains(shown["secret/llm"], `token: ""`)
	w.Equal("model-key", string(store.Get[*corev1.Secret](w.store, w.key("secret/llm")).Data["token"]))

	w.remove("secret/llm")
	_, err := w.client.Apply(w.ctx, w.parse(shown["secret/llm"]), control.ApplyOptions{})
	w.ErrorContains(err, "none is stored")
	_, err = w.client.Get(w.ctx, v1alpha1.KindSecret, ns, "llm")
	w.True(control.IsNotFound(err))
}

func watchGivesStateThenChanges(w *world) {
	w.apply(secret("watched", "one"), secret("other", "one"))
	var deleted []bool
	done := errors.New("seen enough")
	err := w.client.Watch(w.ctx, &servicev1.Filter{Kind: "secrets", Namespace: ns, Name: "watched"}, func(obj v1alpha1.Object, gone bool) error {
		w.Equal("watched", obj.GetName())
		w.Empty(obj.(*corev1.Secret).Data["token"])
		switch deleted = append(deleted, gone); len(deleted) {
		case 1:
			w.apply(secret("other", "two"), secret("watched", "two"))
		case 2:
			w.remove("secret/watched")
		default:
			return done
		}
		return nil
	})
	w.ErrorIs(err, done)
	w.Equal([]bool{false, false, true}, deleted)
}

func execWakesASuspendedActor(w *world) {
	w.withCoder()
	w.NoError(w.tryCreate("a1", coder, v1alpha1.StateSuspended))
	w.Nil(w.worker.Sandbox("a1"))
	w.wakeByExec("a1")
	w.NotNil(w.worker.Sandbox("a1"))
}

func explainUsesTheEffectivePolicy(w *world) {
	w.withHelper()
	w.suspend("a1")
	for _, ref := range []string{"actor/a1", helper} {
		for url, rule := range map[string]string{"https://a.test/x": "EgressPolicy/p", "https://llm.test/v1": "Agent/helper model", "https://b.test": ""} {
			got, err := w.client.Explain(w.ctx, w.key(ref).Kind, ns, w.key(ref).Name, "GET", url)
			w.NoError(err)
			w.Equal(rule, got.Rule, url)
			w.Equal(rule != "", got.Allowed, url)
		}
	}
}
