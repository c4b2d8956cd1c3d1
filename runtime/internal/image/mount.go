package image

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// view is an overlay of layers that is mounted nowhere. It ends when it is closed, or with its process.
type view struct {
	mount *os.File
	// root is the merged layerFiles. As it lies below the mount's own root, the path does not end in a link.
	root string
}

// mountView mounts the directories of layers, of which the first is the highest. Changes go to upper. If that is empty
// the view is read-only, and the kernel then wants at least two layers.
func mountView(upper string, lower []string) (v *view, err error) {
	done := make(chan struct{})
	mounter() <- func() {
		defer close(done)
		err = inPrivateNamespace(func() (err error) {
			v, err = mountAndDetach(upper, lower)
			return err
		})
	}
	if <-done; err != nil {
		v.close()
		return nil, mountError{err}
	}
	return v, nil
}

// mountError is the machine's fault, whatever the layers hold.
type mountError struct{ error }

func (e mountError) Error() string { return "mount the layers with overlayfs: " + e.error.Error() }
func (e mountError) Unwrap() error { return e.error }

func (v *view) close() {
	if v != nil {
		v.mount.Close()
	}
}

// mountAndDetach uses mount(2), since fsconfig takes only 256 bytes of lower layers before Linux 6.8.
func mountAndDetach(upper string, lower []string) (*view, error) {
	dirs := lower
	if upper != "" {
		dirs = append([]string{upper, upper + ".work"}, lower...)
		if err := errors.Join(os.Mkdir(dirs[0], 0o700), os.Mkdir(dirs[1], 0o700)); err != nil {
			return nil, err
		}
	}
	// The layers are named by descriptors, since a mount's options hold one page and give commas and colons a meaning.
	var names []string
	for _, path := range dirs {
		dir, err := os.OpenFile(path, unix.O_PATH, 0)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		names = append(names, descriptorPath(dir))
	}
	// The defaults differ between kernels. With these, the upper layer gets whole files.
	options := "index=off,metacopy=off,nfs_export=off,xino=auto,lowerdir=" + strings.Join(names[len(dirs)-len(lower):], ":")
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOATIME
	target := dirs[0]
	var err error
	if upper == "" {
		err = unix.Mount("sluice", target, "overlay", flags|unix.MS_RDONLY, options)
	} else {
		options += ",upperdir=" + names[0] + ",workdir=" + names[1]
		// Without volatile, which came with Linux 5.10, the end of each view flushes the whole file system.
		if err = unix.Mount("sluice", target, "overlay", flags, options+",volatile"); errors.Is(err, unix.EINVAL) {
			err = unix.Mount("sluice", target, "overlay", flags, options)
		}
	}
	if err != nil {
		return nil, err
	}
	mount, err := os.OpenFile(target, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	return &view{mount, filepath.Join(descriptorPath(mount), layerFiles)}, nil
}

func descriptorPath(file *os.File) string {
	return "/proc/self/fd/" + strconv.Itoa(int(file.Fd()))
}

// inPrivateNamespace runs f in a mount namespace that ends with the call. That detaches what f has mounted, so that no
// other process ever sees it and a crash cannot leave it behind. It must run on the mounter's thread.
func inPrivateNamespace(f func() error) (err error) {
	home, err := os.Open("/proc/self/ns/mnt")
	if err != nil {
		return err
	}
	defer home.Close()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	defer func() { err = errors.Join(err, unix.Setns(int(home.Fd()), unix.CLONE_NEWNS)) }()
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("keep mounts from reaching the machine: %w", err)
	}
	return f()
}

// mounter runs functions on a thread of its own, since a thread that has changed its mount namespace can serve no other
// goroutine. The thread never ends, which would signal any process that it had started before.
var mounter = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go serveMounts(jobs, make(chan struct{}))
	return jobs
})

func serveMounts(jobs <-chan func(), locked chan<- struct{}) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// /proc/self shows the main thread's namespace to all the others, so it is held only until another is found.
		found := make(chan struct{})
		go serveMounts(jobs, found)
		<-found
		runtime.UnlockOSThread()
		return
	}
	close(locked)
	for job := range jobs {
		job()
	}
}

// canHoldLayers reports whether the file system of scratch can be an overlay's upper layer. overlayfs and NFS cannot, and
// some that mount still lack the whiteouts or the attribute that replacing a directory takes.
func canHoldLayers(scratch string) bool {
	lower := filepath.Join(scratch, "probe-lower")
	if os.MkdirAll(filepath.Join(lower, layerFiles), 0o700) != nil {
		return false
	}
	v, err := mountView(filepath.Join(scratch, "probe-upper"), []string{lower})
	defer v.close()
	return err == nil && os.Remove(v.root) == nil && os.Mkdir(v.root, 0o700) == nil
}
