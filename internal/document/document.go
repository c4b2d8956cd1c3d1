// Package document turns untrusted YAML or JSON text into YAML nodes with line numbers, in bounded time and memory. It
// knows no schema, and its own errors never quote the text, which may hold a secret.
package document

import (
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

// Parser holds any number of files to one set of limits.
type Parser struct {
	// written is the length of the files so far.
	written  int
	expanded Size
	anchors  map[*yaml.Node]Size
	// stopped means that a limit has been passed.
	stopped bool
}

// NewParser returns a Parser that has read nothing.
func NewParser() *Parser { return &Parser{anchors: map[*yaml.Node]Size{}} }

// Parse gives visit the root of each document of a file, whose aliases are then safe to follow. It returns the file's
// text and the fault that ended it, if any. After one of its limits or a fault from visit, it reads no more files.
func (p *Parser) Parse(in io.Reader, visit func(root *yaml.Node) *Error) (text string, fault *Error) {
	if p.stopped {
		return "", nil
	}
	data, err := io.ReadAll(io.LimitReader(in, int64(maxBytes-p.written+1)))
	if p.written += len(data); p.written > maxBytes {
		err, p.stopped = fmt.Errorf("the manifests are larger than %d MiB: apply them in parts", maxBytes>>20), true
	}
	if err != nil {
		return "", FileError(err)
	}
	if text, fault = toUTF8(data); fault != nil {
		return "", fault
	}
	text = unfence(text)
	return text, parse(text, func(root *yaml.Node) *Error {
		limit := p.addDocument(root)
		if limit == nil {
			limit = visit(root)
		}
		p.stopped = limit != nil
		return limit
	})
}
