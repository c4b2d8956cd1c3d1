package random

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/continuity/fs"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// container looks at a container's files and variables as its process will. The files are not trusted.
type container struct{ specs.Spec }

func (c container) variable(name string) (value string, set bool) {
	for _, pair := range slices.Backward(c.Process.Env) {
		if value, set = strings.CutPrefix(pair, name+"="); set {
			return value, true
		}
	}
	return "", false
}

func (c container) searchPath() []string {
	value, _ := c.variable("PATH")
	return filepath.SplitList(value)
}

func (c container) absolute(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(c.Process.Cwd, name)
}

// file is one that a container has.
type file struct {
	os.FileInfo
	// guest is its path in the container with the image's links followed, and host its path outside.
	guest, host string
	// mounted is false for the image's own.
	mounted bool
}

// find follows links as the sandbox would, and never out of it.
func (c container) find(name string) (f file, found bool) {
	host, err := fs.RootPath(c.Root.Path, c.absolute(name))
	if err != nil {
		return file{}, false
	}
	f = file{guest: path.Join("/", strings.TrimPrefix(host, c.Root.Path)), host: host}
	// A mount inside another comes after it.
	for _, mount := range slices.Backward(c.Mounts) {
		if rest, below := strings.CutPrefix(f.guest+"/", mount.Destination+"/"); below && mount.Type == "bind" {
			if f.host, err = fs.RootPath(mount.Source, rest); err != nil {
				return file{}, false
			}
			f.mounted = true
			break
		}
	}
	f.FileInfo, err = os.Stat(f.host)
	return f, err == nil
}

// isLink reports whether the image has a symbolic link of this name.
func (c container) isLink(name string) bool {
	parent, found := c.find(path.Dir(name))
	if !found || parent.mounted {
		return false
	}
	info, err := os.Lstat(filepath.Join(parent.host, path.Base(name)))
	return err == nil && info.Mode()&os.ModeSymlink != 0
}

// hasProgram reports whether one of these is the container's command, or on its PATH.
func (c container) hasProgram(names ...string) bool {
	for _, dir := range c.searchPath() {
		for _, name := range names {
			if _, found := c.find(path.Join(dir, name)); found {
				return true
			}
		}
	}
	return slices.Contains(names, path.Base(c.Process.Args[0]))
}
