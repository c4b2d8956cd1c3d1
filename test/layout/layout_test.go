// Package layout_test checks which of the module's packages other programs can import.
package layout_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/sluice-dev/sluice/"

var promised = []string{"operator/api/v1alpha1", "operator/api/clientset", "operator/api/servicev1", "runtime/worker/workerv1"}

func TestAPackageIsInternalUnlessItIsPromisedOrAnotherFolderImportsIt(t *testing.T) {
	const format = `{{.ImportPath}} {{.Name}} {{join .Imports " "}} {{join .TestImports " "}} {{join .XTestImports " "}}`
	listing, err := exec.Command("go", "list", "-tags", "cluster,vm,cri", "-f", format, module+"...").Output()
	require.NoError(t, err)
	folder := func(path string) string { return strings.Split(path, "/")[0] }
	var importable, needed []string
	for line := range strings.Lines(strings.ReplaceAll(string(listing), module, "")) {
		fields := strings.Fields(line)
		path, name := fields[0], fields[1]
		if name != "main" && folder(path) != "test" && !slices.Contains(strings.Split(path, "/"), "internal") {
			importable = append(importable, path)
		}
		for _, imported := range fields[2:] {
			if folder(imported) != folder(path) {
				needed = append(needed, imported)
			}
		}
	}
	assert.Subset(t, importable, promised)
	for _, path := range importable {
		assert.True(t, slices.Contains(promised, path) || slices.Contains(needed, path), "move %s under %s/internal", path, folder(path))
	}
}
