// Package random makes the cryptographic generators of OpenSSL, Node and Java in a container ask the kernel at every
// call. A snapshot copies whatever state a generator has, so only one without any differs in each clone and fork from
// the first moment. Python's secrets and Go's crypto/rand ask the kernel already.
//
// The code that runs in the container is in guest/, and hack/build-guest.sh builds its libraries.
package random

import (
	"bytes"
	"embed"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/snapshot"
)

// The paths of the files that a sandbox's containers share. guest/preload.c names them too.
const (
	dir        = "/run/sluice/random"
	library    = dir + "/random.so"
	preload    = dir + "/preload.so"
	nodeScript = dir + "/node.cjs"
)

//go:embed guest/node.cjs guest/*/*.so
var guest embed.FS

func sharedFiles() ([]snapshot.AddedFile, error) {
	var files []snapshot.AddedFile
	for _, name := range []string{runtime.GOARCH + "/random.so", runtime.GOARCH + "/preload.so", "node.cjs"} {
		content, err := guest.ReadFile("guest/" + name)
		if err != nil {
			return nil, fmt.Errorf("this build has no random generator for %s: %w", runtime.GOARCH, err)
		}
		files = append(files, snapshot.AddedFile{Path: path.Join(dir, path.Base(name)), Content: content})
	}
	return files, nil
}

// Plan returns the variables to set and the files to add for the sandbox's container number index, before it boots.
// The spec's root and the sources of its mounts are paths on the host. The first container gets the shared files.
func Plan(index int, spec specs.Spec) (env []string, files []snapshot.AddedFile, err error) {
	if index == 0 {
		if files, err = sharedFiles(); err != nil {
			return nil, nil, err
		}
	}
	c := container{spec}
	config := fmt.Sprintf("%s/openssl-%d.cnf", dir, index)
	configs, err := c.opensslFiles(config)
	if err != nil {
		return nil, nil, err
	}
	files = append(files, configs...)
	// The library costs every program a little time, so an image without these two goes without it.
	if c.hasProgram("node", "nodejs", "java") {
		files = append(files, snapshot.AddedFile{Path: "/etc/ld.so.preload", Content: []byte("\n" + preload + "\n"), Append: true})
	}
	node, _ := c.variable("NODE_OPTIONS")
	java, _ := c.variable("JAVA_TOOL_OPTIONS")
	return []string{
		"OPENSSL_CONF=" + config,
		// The script runs before any of the user's, which might keep the functions that it replaces.
		"NODE_OPTIONS=" + strings.TrimSpace("--require="+nodeScript+" "+node),
		"JAVA_TOOL_OPTIONS=" + strings.TrimSpace(java+" -agentpath:"+library),
	}, files, nil
}

// CheckGolden refuses a golden snapshot whose workload booted without this build's generators.
func CheckGolden(m *snapshot.Manifest) error {
	wanted, err := sharedFiles()
	if err != nil {
		return err
	}
	for _, want := range wanted {
		same := func(f snapshot.AddedFile) bool { return f.Path == want.Path && bytes.Equal(f.Content, want.Content) }
		if len(m.Containers) == 0 || !slices.ContainsFunc(m.Containers[0].Added, same) {
			return fmt.Errorf("%w: its clones might share random numbers", snapshot.ErrOutdated)
		}
	}
	return nil
}
