// Package image turns image references into root file systems, which it unpacks once and shares between sandboxes and
// between processes.
package image

import (
	"errors"
	"path/filepath"
	"sync"
)

// Image is a root file system that is ready to run.
type Image struct {
	// Pinned is the reference to exactly this content.
	Pinned string
	// Layers are directories on the host, to be mounted as the lower layers of an overlay, highest first. There are from 1
	// to 127, and the first has the owner and mode of the root. They are shared, so they must never be written to.
	Layers []string
	// Config is empty for a dir: image.
	Config Config
	// Unpacker is the version that made Layers, and 0 for a dir: image.
	Unpacker int
	// RepairErr says why this pull could not replace a root file system that is older than it asked for.
	RepairErr error

	id    string
	lease *lock

	// mu guards the rest.
	mu       sync.Mutex
	view     *view
	released bool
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

// View returns one directory that shows the whole image, for this process to read until Release. The first call may mount it.
func (i *Image) View() (_ string, err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch {
	case i.released:
		return "", errors.New("the image has been released")
	case len(i.Layers) == 1:
		return i.Layers[0], nil
	case i.view == nil:
		var dirs []string
		for _, files := range i.Layers {
			dirs = append(dirs, filepath.Dir(files))
		}
		if i.view, err = mountView("", dirs); err != nil {
			return "", err
		}
	}
	return i.view.root, nil
}

// Release ends the view, and the lease that keeps Store.Remove, in any process, from removing the image. It can be
// repeated. Both also end with their process, and when the Image is garbage collected.
func (i *Image) Release() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.view.close()
	i.view, i.released = nil, true
	if i.lease != nil {
		i.lease.release()
	}
}
