package document

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/sluice-dev/sluice/internal/printable"
)

// Error is one fault of a file. Line and Field are empty where they do not apply.
type Error struct {
	File    string
	Line    int
	Field   string
	Message string
}

// FileError is the fault of a file as a whole. It leaves the path out of the message, since File has it.
func FileError(err error) *Error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &Error{Message: err.Error()}
}

func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place = fmt.Sprintf("%s:%d", place, e.Line)
	}
	if e.Field != "" {
		place += ": " + shorten(e.Field)
	}
	return printable.Line(place + ": " + shorten(e.Message))
}

// shorten drops the middle of a text that quotes a long value. Its ends say what is wrong and how to fix it.
func shorten(text string) string {
	const keep = 400
	if len(text) <= 2*keep {
		return text
	}
	return strings.ToValidUTF8(text[:keep]+"…"+text[len(text)-keep:], "")
}
