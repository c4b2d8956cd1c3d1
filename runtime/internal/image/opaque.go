package image

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
)

// opaqueXattr is how overlayfs marks a directory that hides those of its name in lower layers. A backup may drop it, which
// would bring back deleted files, so a stored layer has a whiteout for each of them instead.
const opaqueXattr = "trusted.overlay.opaque"

func isOpaque(dir string) bool {
	_, err := unix.Lgetxattr(dir, opaqueXattr, nil)
	return err == nil
}

// replaceOpaque replaces the attribute throughout dir, which is in no mounted overlay. lower holds the directories that dir
// would merge with, highest first. hidden says that a directory above dir hides them.
func replaceOpaque(ctx context.Context, disk diskspace.Disk, dir string, lower []string, hidden bool) error {
	if isOpaque(dir) {
		if err := unix.Lremovexattr(dir, opaqueXattr); err != nil {
			return &fs.PathError{Op: "lremovexattr", Path: dir, Err: err}
		}
		hidden = true
	}
	entries, err := os.ReadDir(dir)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	taken := map[string]bool{}
	for _, entry := range entries {
		if taken[entry.Name()] = true; !entry.IsDir() {
			continue
		}
		below, err := mergedDirectories(lower, entry.Name())
		if err == nil {
			err = replaceOpaque(ctx, disk, filepath.Join(dir, entry.Name()), below, hidden)
		}
		if err != nil {
			return err
		}
	}
	if !hidden || len(lower) == 0 {
		return nil
	}
	return keepingTimes(dir, func() error { return whiteOut(disk, dir, lower, taken) })
}

// mergedDirectories returns the directories that overlayfs merges under one name in these parents.
func mergedDirectories(parents []string, name string) (dirs []string, _ error) {
	for _, parent := range parents {
		path := filepath.Join(parent, name)
		switch info, err := os.Lstat(path); {
		case ignoreAbsent(err) != nil:
			return nil, err
		case err != nil:
		case !info.IsDir():
			return dirs, nil
		default:
			dirs = append(dirs, path)
		}
	}
	return dirs, nil
}

// whiteOut hides each name that lower shows, unless it is taken.
func whiteOut(disk diskspace.Disk, dir string, lower []string, taken map[string]bool) error {
	for _, below := range lower {
		entries, err := os.ReadDir(below)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if taken[entry.Name()] {
				continue
			}
			taken[entry.Name()] = true
			info, err := entry.Info()
			if err := cmp.Or(err, disk.Check(diskspace.Amount{Inodes: 1})); err != nil {
				return err
			}
			if isWhiteout(info) {
				continue
			}
			path := filepath.Join(dir, entry.Name())
			if err := unix.Mknod(path, unix.S_IFCHR, 0); err != nil {
				return &fs.PathError{Op: "mknod", Path: path, Err: err}
			}
		}
	}
	return nil
}

func isWhiteout(info fs.FileInfo) bool {
	return info.Mode()&fs.ModeCharDevice != 0 && info.Sys().(*syscall.Stat_t).Rdev == 0
}
