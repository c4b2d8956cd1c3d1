package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These register every kind of Kubernetes when the program starts, which each `sluice run` would wait for.
func TestTheCommandLinksNoneOfKubernetesGeneratedClients(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(output), "k8s.io/client-go/rest\n")
	for name := range strings.FieldsSeq(string(output)) {
		assert.NotRegexp(t, `^(sigs\.k8s\.io/controller-runtime|k8s\.io/client-go/(kubernetes|discovery|informers|applyconfigurations))\b`, name)
	}
}
