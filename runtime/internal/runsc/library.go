package runsc

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// shippedDir is beside runsc, and holds earlier builds that were installed with it, as a Library's directory does.
const shippedDir = "gvisor-builds"

// Library is a directory of runsc builds, one for each version. Only the build that made a checkpoint restores it, so
// a copy outlasts an upgrade. One process uses a directory.
type Library struct {
	dir     string
	current *Binary
	version string

	mu     sync.Mutex
	opened map[string]*Binary
}

// OpenLibrary opens the library in dir, which need not exist, before the current build has any sandbox.
func OpenLibrary(dir string, current *Binary) (*Library, error) {
	build, err := current.Build()
	if err != nil {
		return nil, err
	}
	installed, err := os.Stat(current.path)
	if err != nil {
		return nil, err
	}
	current.installed, current.kept = installed, filepath.Join(dir, folderOf(build.Version), "runsc")
	return &Library{dir: dir, current: current, version: build.Version, opened: map[string]*Binary{}}, nil
}

// program is the file to run: the library's copy, if another build has been installed in this one's place.
func (b *Binary) program() string {
	if b.kept == "" {
		return b.path
	}
	now, err := os.Stat(b.path)
	if err != nil || !os.SameFile(now, b.installed) || !now.ModTime().Equal(b.installed.ModTime()) {
		if _, err := os.Stat(b.kept); err == nil {
			return b.kept
		}
	}
	return b.path
}

func folderOf(version string) string { return "runsc-" + url.PathEscape(version) }

// Keep copies the current build into the library, unless it is there.
func (l *Library) Keep() error {
	kept, draft := filepath.Join(l.dir, folderOf(l.version)), filepath.Join(l.dir, "draft")
	if _, err := os.Stat(kept); err == nil {
		return nil
	}
	defer os.RemoveAll(draft)
	sidecars := filepath.Join(filepath.Dir(l.current.path), sidecarDir)
	entries, err := os.ReadDir(sidecars)
	errs := []error{err, os.RemoveAll(draft), os.MkdirAll(filepath.Join(draft, sidecarDir), 0o755)}
	errs = append(errs, copyProgram(l.current.path, filepath.Join(draft, "runsc")))
	for _, entry := range entries {
		errs = append(errs, copyProgram(filepath.Join(sidecars, entry.Name()), filepath.Join(draft, sidecarDir, entry.Name())))
	}
	if err = errors.Join(errs...); err == nil {
		err = os.Rename(draft, kept)
	}
	if err != nil {
		return fmt.Errorf("keep a copy of runsc %s: %w", l.version, err)
	}
	return nil
}

// copyProgram makes a copy and not a link, which an upgrade that overwrites the original would change too.
func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	dest, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(dest, source)
	return errors.Join(err, dest.Chmod(0o755), dest.Sync(), dest.Close())
}

// Prune removes the builds that are neither current nor needed.
func (l *Library) Prune(needed []string) error {
	entries, err := os.ReadDir(l.dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		isFolder := func(version string) bool { return entry.Name() == folderOf(version) }
		if !isFolder(l.version) && !slices.ContainsFunc(needed, isFolder) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(l.dir, entry.Name())))
		}
	}
	return err
}

// For returns the build with a version or, if there is none, the current one.
func (l *Library) For(version string) *Binary {
	if version != l.version {
		if kept := l.find(version); kept != nil {
			return kept
		}
	}
	return l.current
}

func (l *Library) find(version string) *Binary {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, dir := range []string{l.dir, filepath.Join(filepath.Dir(l.current.path), shippedDir)} {
		if l.opened[version] != nil {
			break
		}
		if b, err := open(filepath.Join(dir, folderOf(version), "runsc")); err == nil {
			b.Timeout, l.opened[version] = l.current.Timeout, b
		}
	}
	return l.opened[version]
}
