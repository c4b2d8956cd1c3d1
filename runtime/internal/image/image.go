// Package image turns image references into root file systems, which it unpacks once and shares between sandboxes and
// between processes.
package image

// Image is a root file system that is ready to run.
type Image struct {
	// Pinned is the reference to exactly this content.
	Pinned string
	// RootFS is a directory on the host. It is shared, so it must never be written to.
	RootFS string
	// Config is empty for a dir: image.
	Config Config
	// Unpacker is the version that made RootFS, and 0 for a dir: image.
	Unpacker int
	// RepairErr says why this pull could not replace a root file system that is older than it asked for.
	RepairErr error

	id    string
	lease *lock
}

// Config is what an image says about how to run it.
type Config struct {
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	Env        []string `json:"env,omitempty"`
	User       string   `json:"user,omitempty"`
	WorkingDir string   `json:"workingDir,omitempty"`
	StopSignal string   `json:"stopSignal,omitempty"`
}

// Release ends the lease that keeps Store.Remove, in any process, from removing the image. It can be repeated. A lease
// also ends with its process, and when the Image is garbage collected.
func (i *Image) Release() {
	if i.lease != nil {
		i.lease.release()
	}
}
