package document

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of one Parser, over all its files. A value is a key, a scalar, a list or a mapping.
const (
	maxBytes  = 64 << 20
	maxValues = 2_000_000
	maxDepth  = 100
	// Aliases may make the text aliasFactor times as long as it is written, and always as long as minAliasBytes.
	aliasFactor   = 100
	minAliasBytes = 16 << 20
)

var (
	tooDeep       = fmt.Sprintf("it is nested more than %d levels deep: check its aliases, brackets and indentation", maxDepth)
	tooManyValues = fmt.Sprintf("the manifests have more than %d values: check their aliases, or apply them in parts", maxValues)
)

// Size is what a node amounts to once its aliases are expanded. Each number stops growing at hugeSize.
type Size struct{ Values, Bytes, Depth int }

const hugeSize = 1 << 29

// Measure does not expand a node, and takes time linear in its text.
func (p *Parser) Measure(node *yaml.Node) Size {
	node = Unalias(node)
	if node.Anchor != "" {
		if known, ok := p.anchors[node]; ok {
			return known
		}
		// This is what an alias inside its own anchor finds.
		p.anchors[node] = Size{Depth: hugeSize}
	}
	total := Size{Values: 1, Bytes: len(node.Value), Depth: 1}
	for _, child := range node.Content {
		part := p.Measure(child)
		total.Values = min(total.Values+part.Values, hugeSize)
		total.Bytes = min(total.Bytes+part.Bytes, hugeSize)
		total.Depth = max(total.Depth, part.Depth+1)
	}
	if node.Anchor != "" {
		p.anchors[node] = total
	}
	return total
}

// addDocument charges a document. Nothing may follow its aliases before this has passed it.
func (p *Parser) addDocument(node *yaml.Node) *Error {
	document := p.Measure(node)
	p.expanded.Values += document.Values
	p.expanded.Bytes += document.Bytes
	mostBytes := min(max(aliasFactor*p.written, minAliasBytes), maxBytes)
	switch {
	case document.Depth > maxDepth:
		return &Error{Line: node.Line, Message: tooDeep}
	case p.expanded.Values > maxValues:
		return &Error{Line: node.Line, Message: tooManyValues}
	case p.expanded.Bytes > mostBytes:
		return &Error{Line: node.Line, Message: fmt.Sprintf("aliases expand the manifests to more than %d MiB: use fewer, or apply them in parts", mostBytes>>20)}
	}
	return nil
}

// checkPunctuation refuses YAML that could parse to more than maxValues at once. The parser builds a whole document, at
// about 170 bytes a value, before anything can measure it, and keeps as much for each comment until the file ends.
func checkPunctuation(text string) *Error {
	values, comments, number := 0, 0, 0
	for line := range strings.Lines(text) {
		number++
		if strings.HasPrefix(line, "---\n") || strings.HasPrefix(line, "--- ") {
			values = 0
		}
		for i := range len(line) {
			switch line[i] {
			case ':', ',', '?', '[', '{':
				values += 2
			case '-':
				if i+1 < len(line) && (line[i+1] <= ' ' || line[i+1] > '~') {
					values++
				}
			case '#':
				comments++
			}
		}
		if values+comments > maxValues {
			return &Error{Line: number, Message: fmt.Sprintf(
				"this document has the punctuation of more than %d values and comments: split it with ---, or into several files", maxValues)}
		}
	}
	return nil
}
