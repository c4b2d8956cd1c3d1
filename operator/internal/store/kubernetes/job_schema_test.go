//go:build cluster

package kubernetes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

func TestGoAndTheAPIServerJudgeAChangeOfRestrictEgressAlike(t *testing.T) {
	values := map[string]*bool{"absent": nil, "true": new(true), "false": new(false)}
	for mode, gateway := range map[v1alpha1.ModelEgress]*v1alpha1.LocalRef{v1alpha1.ModelEgressDirect: nil, v1alpha1.ModelEgressGateway: {Name: "g"}} {
		for from, was := range values {
			old := &v1alpha1.AgentSandbox{Spec: v1alpha1.AgentSandboxSpec{Image: "r.test/a", ModelEgress: mode, ModelGatewayRef: gateway, RestrictEgress: was}}
			old.Namespace, old.Name = ns, string(mode)+"-"+from
			require.NoError(t, admin.Create(t.Context(), old))
			for to, value := range values {
				next := old.DeepCopy()
				next.Spec.RestrictEgress = value
				goRefuses := len(v1alpha1.ValidateUpdate(next, old)) > 0
				err := admin.Update(t.Context(), next, client.DryRunAll)
				assert.Equal(t, goRefuses, err != nil, "%s, from %s to %s: %v", mode, from, to, err)
			}
			require.NoError(t, admin.Delete(t.Context(), old))
		}
	}
}
