package document

import (
	"regexp"
	"strings"
)

// fenceLine has no indentation, which would make it part of a value.
var fenceLine = regexp.MustCompile("^(```+|~~~+)[ \t]*[\\w.-]*[ \t]*$")

// unfence takes the text out of a Markdown code fence that encloses all of it. Lines keep their numbers.
func unfence(text string) string {
	body := strings.TrimLeft(text, " \t\n")
	blankLines := strings.Count(text[:len(text)-len(body)], "\n")
	body = strings.TrimRight(body, " \t\n")
	first, last := strings.IndexByte(body, '\n'), strings.LastIndexByte(body, '\n')
	if first < 0 || !fenceLine.MatchString(body[:first]) || !fenceLine.MatchString(body[last+1:]) {
		return text
	}
	return strings.Repeat("\n", blankLines) + body[first:last+1]
}

// FindForeignLine explains the faults of a text by a line that is neither YAML nor JSON, and that a parser takes for
// something else. An indented line of YAML may be part of a value.
func FindForeignLine(text string) *Error {
	isJSON, number := strings.HasPrefix(strings.TrimLeft(text, "[ \t\n"), "{"), 0
	for line := range strings.Lines(text) {
		if number++; isJSON {
			line = strings.TrimLeft(line, " \t")
		}
		switch {
		case strings.HasPrefix(line, "```"), strings.HasPrefix(line, "~~~"):
			return &Error{Line: number, Message: "this line is a Markdown code fence: keep only the manifest, without the fence and the text around it"}
		case strings.HasPrefix(line, "//"), strings.HasPrefix(line, "/*"):
			return &Error{Line: number, Message: "this line is a comment that neither JSON nor YAML allows: remove it, or begin it with #"}
		}
	}
	return nil
}
