package format

import (
	"errors"
	"fmt"
	"iter"
	"strings"
)

const (
	// PackIDChars is the length of a pack's ID, which is in lower-case hexadecimal.
	PackIDChars = 64
	// MaxPackBytes bounds a pack.
	MaxPackBytes = 64 << 20
)

// ValidPackID reports whether an ID is well formed, and so is safe as a file's name.
func ValidPackID(id string) bool {
	return len(id) == PackIDChars && strings.Trim(id, "0123456789abcdef") == ""
}

// Validate checks the fields that are used as paths or sizes.
func (t Tree) Validate() error {
	if len(t.Listing) > 0 && len(t.Packs) == 0 {
		return errors.New("a tree has a listing and no packs")
	}
	for _, pack := range t.Packs {
		if !ValidPackID(pack.ID) {
			return fmt.Errorf("%q is not the ID of a pack", pack.ID)
		}
		if pack.Size <= 0 || pack.Size > MaxPackBytes {
			return fmt.Errorf("pack %s cannot have %d bytes", pack.ID, pack.Size)
		}
	}
	return nil
}

// trees yields the layers and the own tree of each container.
func (m *Manifest) trees() iter.Seq[Tree] {
	return func(yield func(Tree) bool) {
		for i := range m.Containers {
			workspace := m.Containers[i].Workspace
			if workspace == nil {
				continue
			}
			for _, layer := range workspace.Layers {
				if !yield(layer) {
					return
				}
			}
			if !yield(workspace.Own) {
				return
			}
		}
	}
}

// Packs returns the packs of all the snapshot's trees, each once.
func (m *Manifest) Packs() (packs []Pack) {
	seen := map[Pack]bool{}
	for tree := range m.trees() {
		for _, pack := range tree.Packs {
			if !seen[pack] {
				seen[pack], packs = true, append(packs, pack)
			}
		}
	}
	return packs
}

func (m *Manifest) validateWorkspaces() error {
	for tree := range m.trees() {
		if err := tree.Validate(); err != nil {
			return err
		}
	}
	if m.Position.Actor != "" {
		if err := ValidateName(m.Position.Actor); err != nil {
			return fmt.Errorf("the actor of its position: %w", err)
		}
	}
	return nil
}
