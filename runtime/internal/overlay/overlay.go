// Package overlay mounts the kernel's overlay file system.
package overlay

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// options are all given, since their defaults differ between kernels and decide what an upper layer holds. With these it
// has whole files, and a directory of a lower layer can be renamed.
const options = "redirect_dir=on,index=off,metacopy=off,nfs_export=off,xino=auto"

// Mount mounts upper over lower, of which the first is the highest. Nothing in it gains a right on the host.
func Mount(target, upper, work string, lower ...string) error {
	// The layers are named by descriptors, since a mount's options hold one page and give commas and colons a meaning.
	var names []string
	for _, path := range append([]string{upper, work}, lower...) {
		dir, err := os.OpenFile(path, unix.O_PATH, 0)
		if err != nil {
			return err
		}
		defer dir.Close()
		names = append(names, "/proc/self/fd/"+strconv.Itoa(int(dir.Fd())))
	}
	layers := fmt.Sprintf("upperdir=%s,workdir=%s,lowerdir=%s,", names[0], names[1], strings.Join(names[2:], ":"))
	switch err := unix.Mount("sluice", target, "overlay", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME, layers+options); {
	case errors.Is(err, unix.ENODEV):
		return fmt.Errorf("mount an overlay, for which the kernel needs overlayfs: %w", err)
	case err != nil:
		return fmt.Errorf("mount an overlay on %s: %w", lower[len(lower)-1], err)
	}
	return nil
}
