package artifact

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
	"github.com/go-git/go-git/v5/plumbing/object"
)

// checkout writes the files of a commit. It applies no attributes or filters, so they hold exactly what was committed.
type checkout struct {
	ctx  context.Context
	pack *packfile.Packfile
	tree *tree
}

// commit writes only the sub-directory, so the rest of a large repository does not count as unpacked.
func (c checkout) commit(id plumbing.Hash, sub string) error {
	encoded, err := c.pack.Get(id)
	if errors.Is(err, plumbing.ErrObjectNotFound) {
		return missingCommit(id)
	}
	if err != nil {
		return err
	}
	if encoded.Type() != plumbing.CommitObject {
		return &InvalidError{fmt.Sprintf("%s is a %s, not a commit; use the ID from git rev-parse NAME^{commit}", id, encoded.Type())}
	}
	var commit object.Commit
	if err := commit.Decode(encoded); err != nil {
		return err
	}
	id = commit.TreeHash
	for name := range strings.SplitSeq(sub, "/") {
		if name == "." {
			break
		}
		entries, err := c.entries(id)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(entries, func(e object.TreeEntry) bool { return e.Name == name && e.Mode == filemode.Dir })
		if i < 0 {
			return missingDirectory(sub)
		}
		id = entries[i].Hash
	}
	return c.directory(id, sub)
}

// directory ends on a tree that names the same subtrees over and over, since each visit counts as an entry.
func (c checkout) directory(id plumbing.Hash, dir string) error {
	if err := c.tree.addDirectory(dir); err != nil {
		return err
	}
	entries, err := c.entries(id)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name == "" || entry.Name == "." || entry.Name == ".." || strings.Contains(entry.Name, "/") ||
			strings.EqualFold(entry.Name, ".git") {
			return &InvalidError{fmt.Sprintf("directory %q has an entry with the forbidden name %q", dir, entry.Name)}
		}
		switch name := path.Join(dir, entry.Name); entry.Mode {
		case filemode.Dir:
			err = c.directory(entry.Hash, name)
		case filemode.Submodule:
			err = c.tree.addDirectory(name)
		default:
			err = c.blob(entry, name)
		}
		if err == nil {
			err = c.ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c checkout) entries(id plumbing.Hash) ([]object.TreeEntry, error) {
	encoded, err := c.pack.Get(id)
	if err != nil {
		return nil, fmt.Errorf("tree %s: %w", id, err)
	}
	var listing object.Tree
	if err := listing.Decode(encoded); err != nil {
		return nil, fmt.Errorf("tree %s: %w", id, err)
	}
	// The entries of every directory above stay in memory while one below is written.
	if len(listing.Entries) > c.tree.limits.Entries {
		return nil, c.tree.tooManyEntries()
	}
	return listing.Entries, nil
}

func (c checkout) blob(entry object.TreeEntry, name string) error {
	encoded, err := c.pack.Get(entry.Hash)
	if err == nil && encoded.Type() != plumbing.BlobObject {
		err = plumbing.ErrInvalidType
	}
	if err != nil {
		return fmt.Errorf("file %q: %w", name, err)
	}
	content, err := encoded.Reader()
	if err != nil {
		return err
	}
	defer content.Close()
	if entry.Mode == filemode.Symlink {
		return c.tree.addSymlinkFrom(name, content)
	}
	return c.tree.addFile(name, fs.FileMode(entry.Mode).Perm(), encoded.Size(), content)
}
