package actor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/netns"
)

// mountRootFS makes, under dir, a view of the image that can be changed without touching it, and returns its path.
// runsc creates mount points in the root that it is given, and images are shared or the user's own. What the workload
// writes never gets here: gVisor keeps that in an overlay of its own.
func mountRootFS(dir, image, workingDir string) (string, error) {
	upper, work, root := filepath.Join(dir, "upper"), filepath.Join(dir, "work"), filepath.Join(dir, "root")
	info, err := os.Stat(image)
	if err != nil {
		return "", err
	}
	owner := info.Sys().(*syscall.Stat_t)
	err = errors.Join(
		os.MkdirAll(upper, 0o700), os.Mkdir(work, 0o700), os.Mkdir(root, 0o700),
		os.Chown(upper, int(owner.Uid), int(owner.Gid)), os.Chmod(upper, info.Mode()),
	)
	if err != nil {
		return "", err
	}
	if err := mountOverlay(root, image, upper, work); err != nil {
		return "", fmt.Errorf("mount an overlay on %s, for which the kernel needs overlayfs: %w", image, err)
	}
	return root, prepareRoot(root, workingDir)
}

// mountOverlay names the layers by descriptors, since a mount's options hold one page and give commas and colons a meaning.
func mountOverlay(target, lower, upper, work string) error {
	var options []string
	for _, layer := range []struct{ option, path string }{{"lowerdir", lower}, {"upperdir", upper}, {"workdir", work}} {
		dir, err := os.OpenFile(layer.path, unix.O_PATH, 0)
		if err != nil {
			return err
		}
		defer dir.Close()
		options = append(options, fmt.Sprintf("%s=/proc/self/fd/%d", layer.option, dir.Fd()))
	}
	return unix.Mount("sluice", target, "overlay", 0, strings.Join(options, ","))
}

// prepareRoot adds what programs expect of any container.
func prepareRoot(root, workingDir string) error {
	if _, err := ensureDir(root, "/tmp", os.ModeSticky|0o777); err != nil {
		return err
	}
	for _, dir := range []string{workingDir, guestDir} {
		if _, err := ensureDir(root, dir, 0o755); err != nil {
			return err
		}
	}
	etc, err := ensureDir(root, "/etc", 0o755)
	if err != nil {
		return err
	}
	for _, file := range []struct{ name, content string }{
		{"resolv.conf", "nameserver " + netns.GatewayAddr.String() + "\n"},
		{"hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost\n" + netns.SandboxAddr.String() + "\t" + hostname + "\n"},
		{"hostname", hostname + "\n"},
	} {
		// The image's may be a link, which must not be followed.
		path := filepath.Join(etc, file.name)
		if err := errors.Join(os.RemoveAll(path), writePublic(path, file.content)); err != nil {
			return err
		}
	}
	return nil
}

// ensureDir makes a directory where the image has none, following the image's links as the sandbox would, and returns
// its path on the host.
func ensureDir(root, guestPath string, mode os.FileMode) (string, error) {
	path, err := fs.RootPath(root, guestPath)
	if err != nil {
		return "", fmt.Errorf("find %s in the image: %w", guestPath, err)
	}
	if err := makePublicDir(path, mode); err != nil {
		return "", fmt.Errorf("make %s in the image: %w", guestPath, err)
	}
	return path, nil
}

// makePublicDir is os.MkdirAll without the umask, which would shut out a container's user.
func makePublicDir(path string, mode os.FileMode) error {
	info, err := os.Lstat(path)
	switch {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return unix.ENOTDIR
	case !errors.Is(err, os.ErrNotExist):
		return err
	}
	if err := makePublicDir(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return errors.Join(os.Mkdir(path, mode), os.Chmod(path, mode))
}

// writePublic writes a file in place, as a sandbox that has it open requires, and without the umask.
func writePublic(path, content string) error {
	return errors.Join(os.WriteFile(path, []byte(content), 0o600), os.Chmod(path, 0o644))
}
