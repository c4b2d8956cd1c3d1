package v1alpha1_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestThePoolsSchemaAdmitsOnlyQuantitiesThatAWatchCanDecode(t *testing.T) {
	crd, err := os.ReadFile("../../../deploy/helm/sluice/crds/sluice.dev_workerpools.yaml")
	require.NoError(t, err)
	patterns := regexp.MustCompile(`pattern: (.*)\n *x-kubernetes-int-or-string`).FindAllStringSubmatch(string(crd), -1)
	require.Len(t, patterns, 2, "limits and requests")
	for _, pattern := range patterns {
		for text := range strings.FieldsSeq("0 2 1. .5 0.25 500m 1.5Gi 128974848 129e6 1E-3 1E 9999999999999999999Ei") {
			assert.Regexp(t, pattern[1], text)
			_, err := resource.ParseQuantity(text)
			assert.NoError(t, err, text)
		}
		for text := range strings.FieldsSeq("1e1.5 1e.5 1e999999999 1e-999999999 -1 1GB Gi . " + strings.Repeat("9", 20)) {
			assert.NotRegexp(t, pattern[1], text)
		}
	}
}
