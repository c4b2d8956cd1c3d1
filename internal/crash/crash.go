// Package crash names the moments at which tests kill the process: one for each state that an operation passes through
// on disk or in a sandbox. Without the build tag crashpoints, At does nothing and is compiled away.
package crash

// Point is a moment, named for what has just happened.
type Point string

// FileVariable is the environment variable that names a file. While that holds a Point, the process removes it and
// kills itself on getting there.
const FileVariable = "SLUICE_CRASH_FILE"

// The operator's writes.
const (
	StartStored     Point = "StartStored"
	SuspendStored   Point = "SuspendStored"
	SuspendedStored Point = "SuspendedStored"
	ForkStored      Point = "ForkStored"
	BuildStored     Point = "BuildStored"
	DeleteStored    Point = "DeleteStored"
	DeleteFreed     Point = "DeleteFreed"
)

// A named checkpoint, a restart, an upgrade and a revert.
const (
	CheckpointStored Point = "CheckpointStored"
	CheckpointTaken  Point = "CheckpointTaken"
	MemoryKept       Point = "MemoryKept"
	RequestStored    Point = "RequestStored"
	RequestStopped   Point = "RequestStopped"
	FilesSaved       Point = "FilesSaved"
	RequestUndone    Point = "RequestUndone"
)

// A start.
const (
	DirectoryMade Point = "DirectoryMade"
	Prepared      Point = "Prepared"
	EgressOpened  Point = "EgressOpened"
	FilesKept     Point = "FilesKept"
	Launched      Point = "Launched"
	Probed        Point = "Probed"
	Recorded      Point = "Recorded"
	EmptyBooted   Point = "EmptyBooted"
)

// A checkpoint, and the end of a sandbox.
const (
	PauseMarked   Point = "PauseMarked"
	Paused        Point = "Paused"
	Resumed       Point = "Resumed"
	Checkpointed  Point = "Checkpointed"
	Sealed        Point = "Sealed"
	TestRestored  Point = "TestRestored"
	Published     Point = "Published"
	RecordRemoved Point = "RecordRemoved"
	Destroyed     Point = "Destroyed"
	TornDown      Point = "TornDown"
)

// A change of policy.
const (
	PolicyStored    Point = "PolicyStored"
	GrantsStored    Point = "GrantsStored"
	PolicyInstalled Point = "PolicyInstalled"
)

// An adoption.
const (
	Reopened Point = "Reopened"
	Adopted  Point = "Adopted"
)
