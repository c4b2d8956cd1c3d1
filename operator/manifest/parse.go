package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

// The YAML tags that parsing gives to scalars.
const (
	tagString = "!!str"
	tagInt    = "!!int"
	tagFloat  = "!!float"
	tagBool   = "!!bool"
	tagNull   = "!!null"
	tagTime   = "!!timestamp"
	tagMerge  = "!!merge"
)

const maxJSONDepth = 100

var (
	yamlError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)
	jsonStart = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)
)

// parse returns the root of each document that precedes the first syntax error.
func parse(data []byte) ([]*yaml.Node, *Error) {
	text, fault := toUTF8(data)
	if fault != nil {
		return nil, fault
	}
	if !jsonStart.Match(text) {
		return parseYAML(text)
	}
	nodes, fault := parseJSON(text)
	if fault == nil {
		return nodes, nil
	}
	if nodes, yamlFault := parseYAML(text); yamlFault == nil {
		return nodes, nil
	}
	return nodes, fault
}

// toUTF8 returns the text with no byte-order marks and with line feeds as its only line ends.
func toUTF8(data []byte) ([]byte, *Error) {
	var err error
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		data, err = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder().Bytes(data)
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		data, err = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder().Bytes(data)
	}
	if err != nil {
		return nil, &Error{Message: "the file is not valid UTF-16: save it as UTF-8"}
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	// Files that were concatenated each bring their own mark.
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\n\ufeff", "\n")
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return nil, &Error{Line: number, Message: "this is not UTF-8 text: save the file as UTF-8"}
		}
	}
	return []byte(text), nil
}

// pastedSpace finds a no-break space in a line's indentation or after its key, where YAML takes it for text.
var pastedSpace = regexp.MustCompile(`(?m)^[ -]*(\w+:)?\x{a0}`)

func parseYAML(text []byte) ([]*yaml.Node, *Error) {
	var nodes []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nodes, nil
		case err != nil:
			if at := pastedSpace.FindIndex(text); at != nil {
				line := 1 + bytes.Count(text[:at[0]], []byte("\n"))
				return nodes, &Error{Line: line, Message: "invalid YAML: this line has a no-break space, as text copied from a page may: use plain spaces"}
			}
			return nodes, syntaxError(err)
		}
		nodes = append(nodes, document.Content...)
	}
}

func syntaxError(err error) *Error {
	line, problem := 0, err.Error()
	if match := yamlError.FindStringSubmatch(problem); match != nil {
		line, _ = strconv.Atoi(match[1])
		problem = match[2]
	}
	fix := "check the indentation, and quote values that hold a colon or begin with a symbol"
	switch {
	case strings.Contains(problem, "anchor"):
		// The parser quotes the name, which may be a Secret's value.
		problem, fix = "an alias names no anchor", "put a value that begins with * in quotes"
	case strings.Contains(problem, "alphabetic or numeric"):
		fix = `put a value that begins with * or & in quotes, as in origin: "*"`
	case strings.Contains(problem, "tab character"), strings.Contains(problem, "cannot start any token"):
		// The parser gives no number for the first line.
		line, fix = max(line, 1), "indent with spaces and not tabs, quote values that begin with a symbol, and remove any ``` fence"
	}
	return &Error{Line: line, Message: fmt.Sprintf("invalid YAML: %s: %s", problem, fix)}
}

// jsonParser builds the nodes that the YAML parser would, which cannot read streams or every JSON escape.
type jsonParser struct {
	decoder *json.Decoder
	text    []byte
	// line is the number of the line that holds text[counted].
	line, counted int
}

func parseJSON(text []byte) ([]*yaml.Node, *Error) {
	p := jsonParser{decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	p.decoder.UseNumber()
	var nodes []*yaml.Node
	for len(bytes.TrimSpace(text[p.decoder.InputOffset():])) > 0 {
		node, err := p.value(0)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nodes, &Error{Line: p.currentLine(), Message: "invalid JSON: the file ends too early: close every string, object and list"}
		}
		if err != nil {
			// The decoder's own message quotes the input, which may be part of a Secret.
			return nodes, &Error{Line: p.currentLine(), Message: "invalid JSON: check the quotes, commas and brackets here"}
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func (p *jsonParser) currentLine() int {
	offset := int(p.decoder.InputOffset())
	p.line += bytes.Count(p.text[p.counted:offset], []byte("\n"))
	p.counted = offset
	return p.line
}

func (p *jsonParser) value(depth int) (*yaml.Node, error) {
	if depth > maxJSONDepth {
		return nil, errors.New("nested too deeply")
	}
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.currentLine()}
	switch token := token.(type) {
	case string:
		node.Tag, node.Value, node.Style = tagString, token, yaml.DoubleQuotedStyle
	case json.Number:
		node.Value = token.String()
	case bool:
		node.Tag, node.Value = tagBool, strconv.FormatBool(token)
	case nil:
		node.Tag = tagNull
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
			node.Content = append(node.Content, child)
		}
		_, err = p.decoder.Token()
	}
	return node, err
}

// flatten drops empty documents, and replaces each list of objects with its items.
func flatten(nodes []*yaml.Node) []*yaml.Node {
	var flat []*yaml.Node
	for _, node := range nodes {
		kind, items := child(node, "kind"), child(node, "items")
		switch {
		case isNull(node):
		case node.Kind == yaml.SequenceNode:
			flat = append(flat, node.Content...)
		case kind != nil && strings.HasSuffix(kind.Value, "List") && items != nil && (items.Kind == yaml.SequenceNode || isNull(items)):
			flat = append(flat, items.Content...)
		default:
			flat = append(flat, node)
		}
	}
	return flat
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == tagNull
}

func unalias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// child returns the value of a mapping's key, or nil.
func child(node *yaml.Node, key string) *yaml.Node {
	for i := 0; node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
		if node.Content[i].Value == key {
			return unalias(node.Content[i+1])
		}
	}
	return nil
}
