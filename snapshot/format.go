package snapshot

import (
	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

const (
	// FormatVersion is the format that this release writes, and the newest that it reads.
	FormatVersion = format.Version
	// OldestFormatVersion is the format of the first release.
	OldestFormatVersion = format.OldestVersion
)

type (
	// Manifest describes a snapshot.
	Manifest = format.Manifest
	// Container is all that is needed to run a container again.
	Container = format.Container
	// AddedFile is a file in a container that is not its image's.
	AddedFile = format.AddedFile
	// File is one file of the checkpoint.
	File = format.File
	// Workspace is the files of a container, as trees that lie over its image.
	Workspace = format.Workspace
	// Tree is a stored directory tree.
	Tree = format.Tree
	// Pack is an immutable file of chunks.
	Pack = format.Pack
	// ChunkID names a chunk by its content.
	ChunkID = format.ChunkID
	// Position puts the states of one actor's files in order.
	Position = format.Position
)

var (
	// ErrNotFound means that no complete snapshot has the name.
	ErrNotFound = format.ErrNotFound
	// ErrExists means that the name is taken.
	ErrExists = format.ErrExists
	// ErrUnavailable means that the bucket failed or refused a request. A later one may succeed.
	ErrUnavailable = blob.ErrUnavailable
	// ErrDamaged means that a part of the snapshot is missing or does not match its checksum.
	ErrDamaged = format.ErrDamaged
	// ErrNewerFormat means that a later release wrote the snapshot. It is neither read nor changed nor deleted.
	ErrNewerFormat = format.ErrNewerFormat
	// ErrWrongKey means that the bucket has the snapshot under a key that this store lacks. It is neither changed nor deleted.
	ErrWrongKey = blob.ErrWrongKey
	// ErrOutdated means that a golden snapshot lacks something that this release gives a workload at its boot.
	ErrOutdated = format.ErrOutdated
)

// Unusable reports whether an error of Load or CheckHost lies in the snapshot itself, so that a retry here is pointless.
func Unusable(err error) bool { return format.Unusable(err) }

// ValidateName refuses a name that is not safe as a file's name.
func ValidateName(name string) error { return format.ValidateName(name) }

// BaseName returns the name that a Snapshot.Base was published under.
func BaseName(base string) string { return format.ID(base).Name() }
