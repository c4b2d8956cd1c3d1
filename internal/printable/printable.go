// Package printable makes untrusted text safe to show on a terminal or to put in a one-line message.
package printable

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line returns s with every control character, formatting character and invalid byte replaced by its Go escape.
// Backslashes are left alone, so text that passes through twice is escaped once.
func Line(s string) string {
	return escape(s, "")
}

// Text is Line for text whose line breaks and tabs should be kept.
func Text(s string) string {
	return escape(s, "\n\t")
}

func escape(s, keep string) string {
	unsafe := func(r rune) bool {
		return r == utf8.RuneError || !unicode.IsPrint(r) && !strings.ContainsRune(keep, r)
	}
	if !strings.ContainsFunc(s, unsafe) {
		return s
	}
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unsafe(r) {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}
