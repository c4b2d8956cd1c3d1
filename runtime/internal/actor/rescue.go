package actor

import (
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// rescueMounts leaves out the artifacts that are not at hand.
func (s *sandbox) rescueMounts(mounts []specs.Mount) []specs.Mount {
	return slices.DeleteFunc(slices.Clone(mounts), func(m specs.Mount) bool {
		return s.artifacts == nil && strings.HasPrefix(m.Source, sourceArtifacts+"/")
	})
}
