package actor

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/snapshot"
)

// A container's spec names its root in the source of the bundle's mounts, as trust/ROOT/FILE. So the root goes wherever
// the spec does: into the record of a running sandbox, into each snapshot, and from there into forks.

var errReplacedRoot = errors.New("it trusts a root that has been replaced")

// TrustedRoot names the root that a started actor's sandbox was given.
func (a *Actor) TrustedRoot() trust.RootID { return a.host.rootOf(a.sandbox.containerRecords()) }

// rootOf returns the root that containers were given.
func (h *Host) rootOf(containers []snapshot.Container) trust.RootID {
	var named string
	for _, c := range containers {
		for _, mount := range c.Spec.Mounts {
			if file, ok := strings.CutPrefix(mount.Source, sourceTrust+"/"); ok {
				dir, _ := path.Split(file)
				named = strings.TrimSuffix(dir, "/")
			}
		}
	}
	return cmp.Or(trust.RootID(named), h.Gateway.Authority().FirstID())
}

// chooseRoot returns the root for a sandbox that boots, for which snap is nil, or that is restored. A snapshot keeps its
// own unless that is retired, and a golden one is refused once its root has been replaced, so that it is built again.
func (h *Host) chooseRoot(snap *snapshot.Snapshot, golden bool) (trust.RootID, error) {
	authority := h.Gateway.Authority()
	if err := authority.Reload(); err != nil {
		h.Logger.Error("the roots that were read last stay in use", "error", err)
	}
	if snap == nil {
		return authority.ID(), nil
	}
	given := h.rootOf(snap.Manifest.Containers)
	if golden && authority.Replaced(given) {
		return "", fmt.Errorf("%w (%s)", errReplacedRoot, given)
	}
	return authority.Under(given).ID(), nil
}

// withRoot returns a copy of mounts in which those of the bundle name a root.
func withRoot(mounts []specs.Mount, root trust.RootID) []specs.Mount {
	mounts = slices.Clone(mounts)
	for i, mount := range mounts {
		if strings.HasPrefix(mount.Source, sourceTrust+"/") {
			mounts[i].Source = path.Join(sourceTrust, string(root), path.Base(mount.Source))
		}
	}
	return mounts
}
