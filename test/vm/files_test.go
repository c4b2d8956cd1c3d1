//go:build vm

package vm

import (
	"net/url"
	"strings"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/test/fixture/filetree"
)

const workDir = "/work"

func (g guest) change(actor string, changes ...filetree.Change) {
	g.Helper()
	g.sh(request(actor, "/change?changes="+url.QueryEscape(filetree.Encode(changes...))))
}

func (g guest) list(actor string) string {
	g.Helper()
	return g.sh(request(actor, "/list?dir="+workDir))
}

// listing is what list returns for files in workDir, which are given as lines.
func listing(lines ...string) string { return strings.TrimSpace(strings.Join(lines, "")) }

func fileLine(path string, content []byte) string {
	return filetree.Line(path, filetree.FileMode, content)
}

// writeNote gives an actor one file, which it does not sync, and returns its listing.
func (g guest) writeNote(actor string) string {
	g.Helper()
	note := filetree.Change{Action: filetree.Write, Path: workDir + "/note", Seed: 1, Size: 5000}
	g.change(actor, filetree.Change{Action: filetree.Mkdir, Path: workDir}, note)
	return listing(fileLine(note.Path, filetree.Bytes(note.Seed, note.Size)))
}

// assertBootsOn resumes a failed actor, which must have new processes and the files of a listing.
func (g guest) assertBootsOn(actor, files string) {
	g.Helper()
	// A kill may show as a limit that was reached while the sandbox is still ending.
	g.await("the actor has failed", "sluice get actor/"+actor+" | grep -w Failed")
	assert.Contains(g, g.sh("sluice resume "+actor+" 2>&1"), "booted on its files")
	assert.Equal(g, files, g.list(actor))
}
