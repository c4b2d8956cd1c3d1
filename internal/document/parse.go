package document

import (
	"cmp"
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

var (
	yamlError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)
	jsonStart = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)
)

// visitor takes the root of a document. Its fault ends the parse.
type visitor func(*yaml.Node) *Error

// parse visits each document up to the first syntax error, and keeps none of them.
func parse(text string, visit visitor) *Error {
	if !jsonStart.MatchString(text) {
		return parseYAML(text, visit)
	}
	fault := checkJSON(text)
	if fault == nil {
		return newJSONParser(text).parse(visit)
	}
	// It may be YAML that begins like JSON.
	var stopped *Error
	yamlFault := parseYAML(text, func(node *yaml.Node) *Error {
		stopped = visit(node)
		return stopped
	})
	if yamlFault == stopped {
		return stopped
	}
	return fault
}

// toUTF8 returns the text with no byte-order marks and with line feeds as its only line ends.
func toUTF8(data []byte) (string, *Error) {
	var err error
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		data, err = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder().Bytes(data)
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		data, err = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder().Bytes(data)
	}
	if err != nil {
		return "", &Error{Message: "the file is not valid UTF-16: save it as UTF-8"}
	}
	text := strings.ReplaceAll(strings.ReplaceAll(string(data), "\r\n", "\n"), "\r", "\n")
	// Files that were concatenated each bring their own mark.
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\n\ufeff", "\n")
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", &Error{Line: number, Message: "this is not UTF-8 text: save the file as UTF-8"}
		}
	}
	return text, nil
}

// pastedSpace finds a no-break space in a line's indentation or after its key, where YAML takes it for text.
var pastedSpace = regexp.MustCompile(`^[ -]*(\w+:)?\x{a0}`)

func findPastedSpace(text string) *Error {
	number := 0
	for line := range strings.Lines(text) {
		if number++; strings.Contains(line, "\u00a0") && pastedSpace.MatchString(line) {
			return &Error{Line: number, Message: "invalid YAML: this line has a no-break space, as text copied from a page may: use plain spaces"}
		}
	}
	return nil
}

func parseYAML(text string, visit visitor) *Error {
	if fault := checkPunctuation(text); fault != nil {
		return fault
	}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return cmp.Or(findPastedSpace(text), syntaxError(err))
		}
		for _, root := range document.Content {
			if fault := visit(root); fault != nil {
				return fault
			}
		}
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
	case strings.Contains(problem, "exceeded max depth"):
		return &Error{Line: max(line, 1), Message: tooDeep}
	case strings.Contains(problem, "anchor"):
		// The parser quotes the name, which may be a Secret's value.
		problem, fix = "an alias names no anchor", "put a value that begins with * in quotes"
	case strings.Contains(problem, "alphabetic or numeric"):
		fix = `put a value that begins with * or & in quotes, as in origin: "*"`
	case strings.Contains(problem, "tab character"), strings.Contains(problem, "cannot start any token"):
		// The parser gives no number for the first line.
		line, fix = max(line, 1), "indent with spaces and not tabs, and quote values that begin with a symbol"
	}
	return &Error{Line: line, Message: fmt.Sprintf("invalid YAML: %s: %s", problem, fix)}
}
