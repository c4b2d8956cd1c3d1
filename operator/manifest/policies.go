package manifest

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// Policies returns the rules of a run's EgressPolicies and the values of its Secrets. Any other kind is an error.
func Policies(documents []Document) (rules []policy.Rule, secrets map[policy.SecretKey][]byte, err error) {
	secrets = map[policy.SecretKey][]byte{}
	for _, doc := range documents {
		if doc.Object.GetNamespace() != documents[0].Object.GetNamespace() {
			return nil, nil, fmt.Errorf("%s:%d: a run's policies and Secrets must all be in one namespace", doc.File, doc.Line)
		}
		switch obj := doc.Object.(type) {
		case *v1alpha1.EgressPolicy:
			rules = append(rules, obj.Rules()...)
		case *corev1.Secret:
			for key, value := range obj.Data {
				secrets[policy.SecretKey{Name: obj.Name, Key: key}] = value
			}
		default:
			return nil, nil, fmt.Errorf("%s:%d: run takes EgressPolicies and Secrets: give %s/%s to `sluice apply`",
				doc.File, doc.Line, v1alpha1.KindOf(obj).Singular(), obj.GetName())
		}
	}
	return rules, secrets, nil
}

// Learned returns, as YAML, as many EgressPolicies as it takes to allow the origins.
func Learned(origins []string) ([]byte, error) {
	var documents [][]byte
	for chunk := range slices.Chunk(origins, v1alpha1.MaxDestinations) {
		learned := v1alpha1.KindEgressPolicy.New().(*v1alpha1.EgressPolicy)
		if learned.Name = "learned"; len(documents) > 0 {
			learned.Name += "-" + strconv.Itoa(len(documents)+1)
		}
		for _, origin := range chunk {
			learned.Spec.Destinations = append(learned.Spec.Destinations, v1alpha1.Destination{Origin: origin})
		}
		text, err := yaml.Marshal(learned)
		if err != nil {
			return nil, err
		}
		documents = append(documents, text)
	}
	return bytes.Join(documents, []byte("---\n")), nil
}
