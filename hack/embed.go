// Package hack holds the scripts behind the make targets, and lends one to a sluice that has no source tree.
package hack

import "embed"

// RunscBuilder is the name of the script in Scripts that builds runsc into the directory that it is given.
const RunscBuilder = "build-runsc.sh"

// Scripts holds RunscBuilder and what it reads.
//
//go:embed build-runsc.sh versions.sh all:gvisor
var Scripts embed.FS
