// Package snapshot owns the format of a snapshot and the store that keeps them, in a directory and,
// where several workers share them, in an S3 bucket.
//
// A snapshot is a directory: manifest.json, its digest in manifest.sha256, and runsc's checkpoint under image/.
package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-dev/sluice/readyz"
)

// FormatVersion is the format that this release writes, and the newest that it reads.
const FormatVersion = 1

const (
	manifestFile = "manifest.json"
	digestFile   = "manifest.sha256"
	imageDir     = "image"
)

// Manifest describes a snapshot.
type Manifest struct {
	FormatVersion int       `json:"formatVersion"`
	Created       time.Time `json:"created"`
	Architecture  string    `json:"architecture"`
	// Runsc is the version stamp of the build that made the checkpoint. No other build restores it.
	Runsc string `json:"runsc"`
	// CPUFeatures were visible to the workload, which may rely on any of them.
	CPUFeatures []string    `json:"cpuFeatures"`
	Containers  []Container `json:"containers"`
	// Params are the names of the actor's parameters. It may hold their files open, so a restore must find them all.
	Params []string `json:"params,omitempty"`
	// Files are the checkpoint's.
	Files []File `json:"files"`
}

// Container is all that is needed to run a container again. gVisor refuses to restore under a changed spec, so it is
// kept as it was and never derived anew.
type Container struct {
	Name string `json:"name"`
	// Image is pinned to its content.
	Image string `json:"image"`
	// Spec has no root path and no network namespace, and the sources of Sluice's own mounts are relative.
	Spec specs.Spec `json:"spec"`
	// Flags are runsc's.
	Flags []string `json:"flags"`
	// DiskBytes bounds what the container may write to its root file system.
	DiskBytes    int64         `json:"diskBytes"`
	Readyz       *readyz.Probe `json:"readyz,omitempty"`
	AfterRestore *readyz.Probe `json:"afterRestore,omitempty"`
}

// File is one file of the checkpoint.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Size is the checkpoint's size in bytes.
func (m *Manifest) Size() int64 {
	var size int64
	for _, file := range m.Files {
		size += file.Size
	}
	return size
}

// CheckHost reports why a machine with this runsc build and these CPU features cannot restore the snapshot.
func (m *Manifest) CheckHost(runsc string, cpuFeatures []string) error {
	if m.Architecture != runtime.GOARCH {
		return fmt.Errorf("it was made on %s, and this machine is %s", m.Architecture, runtime.GOARCH)
	}
	if m.Runsc != runsc {
		return fmt.Errorf("it was made by runsc %s, and this is runsc %s: pass that build with --runsc", m.Runsc, runsc)
	}
	missing := slices.DeleteFunc(slices.Clone(m.CPUFeatures), func(f string) bool { return slices.Contains(cpuFeatures, f) })
	if len(missing) > 0 {
		return fmt.Errorf("it needs CPU features that this machine lacks: %s", strings.Join(missing, ", "))
	}
	return nil
}

func digestOf(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

func writeManifest(dir string, m *Manifest) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, manifestFile), text, 0o600); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, digestFile), []byte(digestOf(text)+"\n"), 0o600)
}

func readManifest(dir string) (*Manifest, error) {
	text, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	// The version comes first, since a newer format may lay out everything else differently.
	var header struct {
		FormatVersion int `json:"formatVersion"`
	}
	if json.Unmarshal(text, &header) == nil && header.FormatVersion > FormatVersion {
		return nil, fmt.Errorf("it has format version %d, and this release reads up to %d: upgrade Sluice",
			header.FormatVersion, FormatVersion)
	}
	digest, err := os.ReadFile(filepath.Join(dir, digestFile))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if strings.TrimSpace(string(digest)) != digestOf(text) {
		return nil, fmt.Errorf("%w: %s does not match its checksum", ErrDamaged, manifestFile)
	}
	m := &Manifest{}
	if err := json.Unmarshal(text, m); err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrDamaged, manifestFile, err)
	}
	return m, nil
}
