package document

import (
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// jsonParser builds the nodes that the YAML parser would, which cannot read streams or every JSON escape.
type jsonParser struct {
	decoder *json.Decoder
	text    string
	// line is the number of the line that holds text[counted].
	line, counted int
	values        int
	// dry drops each node's children, so that a text is checked in constant memory.
	dry bool
}

func newJSONParser(text string) *jsonParser {
	p := &jsonParser{decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	p.decoder.UseNumber()
	return p
}

// checkJSON returns the first fault of a stream of JSON values.
func checkJSON(text string) *Error {
	p := newJSONParser(text)
	p.dry = true
	return p.parse(func(*yaml.Node) *Error { return nil })
}

func (p *jsonParser) parse(visit visitor) *Error {
	for end := int64(len(strings.TrimRight(p.text, " \t\n"))); p.decoder.InputOffset() < end; {
		node, err := p.value(1)
		if limit, ok := errors.AsType[*Error](err); ok {
			return limit
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return &Error{Line: p.currentLine(), Message: "invalid JSON: the file ends too early: close every string, object and list"}
		}
		if err != nil {
			// The decoder's own message quotes the input, which may be part of a Secret.
			return &Error{Line: p.currentLine(), Message: "invalid JSON: check the quotes, commas and brackets here"}
		}
		if fault := visit(node); fault != nil {
			return fault
		}
	}
	return nil
}

func (p *jsonParser) currentLine() int {
	offset := int(p.decoder.InputOffset())
	p.line += strings.Count(p.text[p.counted:offset], "\n")
	p.counted = offset
	return p.line
}

func (p *jsonParser) value(depth int) (*yaml.Node, error) {
	if depth > maxDepth {
		return nil, &Error{Line: p.currentLine(), Message: tooDeep}
	}
	if p.values++; p.values > maxValues {
		return nil, &Error{Line: p.currentLine(), Message: tooManyValues}
	}
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.currentLine()}
	switch token := token.(type) {
	case string:
		node.Tag, node.Value, node.Style = TagString, token, yaml.DoubleQuotedStyle
	case json.Number:
		node.Value = token.String()
	case bool:
		node.Tag, node.Value = TagBool, strconv.FormatBool(token)
	case nil:
		node.Tag = TagNull
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for p.decoder.More() {
			child, err := p.value(depth + 1)
			if err != nil {
				return nil, err
			}
			if !p.dry {
				node.Content = append(node.Content, child)
			}
		}
		_, err = p.decoder.Token()
	}
	return node, err
}
