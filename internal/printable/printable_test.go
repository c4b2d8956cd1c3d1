package printable_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/internal/printable"
)

func TestLineEscapesWhatATerminalWouldActOn(t *testing.T) {
	for in, want := range map[string]string{
		"plain bücher":   "plain bücher",
		"a\x1b[2Jb":      `a\x1b[2Jb`,
		"one\r\ntwo":     `one\r\ntwo`,
		"\xff\u009b":     `\xff\u009b`,
		"left\u202eevil": `left\u202eevil`,
	} {
		assert.Equal(t, want, printable.Line(in))
		assert.Equal(t, want, printable.Line(want), "escaping twice")
	}
}

func TestTextKeepsLineBreaks(t *testing.T) {
	assert.Equal(t, "a\n\tb\\r", printable.Text("a\n\tb\r"))
}
