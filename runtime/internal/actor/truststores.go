package actor

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/runtime/internal/truststore"
)

// The anchors go into the added layer at every start, and into no snapshot. So they follow the sandbox's root, and are
// never among the actor's own files unless the actor copies them there.

// shareAnchors returns the anchors of the sandbox's bundle, and writes what its containers share of them.
func (s *sandbox) shareAnchors() (*truststore.Anchors, error) {
	text, err := os.ReadFile(filepath.Join(s.trustDir, trust.AnchorsFile))
	if err != nil {
		return nil, err
	}
	anchors, err := truststore.Parse(text, func() []byte {
		bundle, _ := os.ReadFile(filepath.Join(s.trustDir, trust.BundleFile)) // Its mount fails the start.
		return bundle
	})
	if err != nil {
		return nil, err
	}
	shared := s.dir.runtime(sourceGuest)
	if err := makePublicDir(shared, 0o755); err != nil {
		return nil, err
	}
	return anchors, anchors.WriteShared(shared)
}

// installAnchors fails no start: a store that lacks them refuses the gateway, and the variables still work.
func (s *sandbox) installAnchors(c *container, anchors *truststore.Anchors) {
	p := c.Spec.Process
	var err error
	c.stores, err = anchors.Install(truststore.Container{Root: c.rootFS, SharedDir: guestDir, UID: p.User.UID, WorkingDir: p.Cwd, Env: p.Env})
	if err != nil {
		s.host.Logger.Warn("some of an image's trust stores lack the gateway's root", "container", c.Name, "error", err)
	}
}

// refreshStores updates the trust stores among the actor's own files, before a boot or a restore under another root. Any other
// restore needs its files as they were, and so may the one that follows a rescue.
func (a *Actor) refreshStores(from source) {
	s := a.sandbox
	sameRoot := from.snapshot != nil && a.host.rootOf(from.snapshot.Manifest.Containers) == from.root
	if sameRoot || s.rescue || !s.hasWorkspace() || s.headStart == Spare {
		return
	}
	conflicts := &a.files.Conflicts
	for _, c := range s.containers {
		upgraded, err := c.stores.Refresh(c.rootFS)
		for _, path := range upgraded {
			if i := slices.Index(conflicts.First, a.conflictName(c.Name, path)); i >= 0 {
				conflicts.First, conflicts.Count = slices.Delete(conflicts.First, i, i+1), conflicts.Count-1
				a.recordConflicts()
			}
		}
		if err != nil {
			a.logger().Warn("trust stores that an actor wrote may have an old root until its next boot", "container", c.Name, "error", err)
		}
	}
}
