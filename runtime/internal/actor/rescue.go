package actor

import (
	"embed"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

//go:embed guest/idle-*
var guest embed.FS

const idleProgram = "idle"

// addIdleProgram turns a prepared sandbox into one that runs nothing of its workload.
func (s *sandbox) addIdleProgram() error {
	program, err := guest.ReadFile("guest/idle-" + runtime.GOARCH)
	if err != nil {
		return err
	}
	s.rescue = true
	return os.WriteFile(s.dir.runtime(sourceGuest, idleProgram), program, 0o755)
}

// rescueSpec replaces a container's command, and leaves out artifacts that are not at hand.
func (s *sandbox) rescueSpec(spec specs.Spec) specs.Spec {
	process := *spec.Process
	process.Args, process.Cwd, spec.Process = []string{path.Join(guestDir, idleProgram)}, "/", &process
	spec.Mounts = slices.DeleteFunc(slices.Clone(spec.Mounts), func(m specs.Mount) bool {
		return s.artifacts == nil && strings.HasPrefix(m.Source, sourceArtifacts+"/")
	})
	return spec
}
