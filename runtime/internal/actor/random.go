package actor

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/containerd/continuity/fs"

	"github.com/sluice-dev/sluice/runtime/internal/random"
	"github.com/sluice-dev/sluice/snapshot"
)

// addGenerators gives containers that are about to boot the variables and files that keep their clones' random numbers
// apart. It reads their own configuration, which may be in an artifact.
func (s *sandbox) addGenerators() error {
	for i, c := range s.containers {
		env, files, err := random.Plan(i, s.bind(i, c).Spec)
		if err == nil {
			c.Spec.Process.Env, c.Added = mergeEnv(c.Spec.Process.Env, env), append(c.Added, files...)
			err = s.addFiles(c)
		}
		if err != nil {
			return &Failure{Reason: ContainerExited, Message: fmt.Sprintf("container %q cannot start: %v", c.Name, err)}
		}
	}
	return nil
}

// addFiles writes a container's added files, once its root is mounted.
func (s *sandbox) addFiles(c *container) error {
	for _, file := range c.Added {
		root, name := c.rootFS, file.Path
		if rest, shared := strings.CutPrefix(name, guestDir+"/"); shared {
			root, name = s.dir.runtime(sourceGuest), rest
		}
		if err := addFile(root, name, file); err != nil {
			return fmt.Errorf("write %s: %w", file.Path, err)
		}
	}
	return nil
}

// addFile follows the image's links as the sandbox would, but for one that the file replaces.
func addFile(root, name string, file snapshot.AddedFile) error {
	dir, err := ensureDir(root, path.Dir(name), 0o755)
	if err != nil {
		return err
	}
	if file.Append {
		// Anything but a regular file is replaced, as is a link that leads nowhere.
		if target, err := fs.RootPath(root, name); err == nil {
			if info, err := os.Lstat(target); err == nil && info.Mode().IsRegular() {
				return appendTo(target, file.Content)
			}
		}
	}
	target := filepath.Join(dir, path.Base(name))
	if err := os.RemoveAll(target); err != nil {
		return err
	}
	if err := writePublic(target, string(file.Content)); err != nil || !file.Executable {
		return err
	}
	return os.Chmod(target, 0o755)
}

func appendTo(name string, content []byte) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
