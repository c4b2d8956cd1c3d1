package request

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sluice-dev/sluice/egress/model/internal/pattern"
)

// maxLayers is how often JSON inside a string is decoded: a tool's arguments, JSON in one of them, and once more.
const maxLayers = 3

// Match returns a DeniedError if a pattern matches the text, or what the text says if it is itself JSON.
func Match(patterns []*pattern.Pattern, text []byte) error {
	if len(patterns) == 0 {
		return nil
	}
	for layer := 0; ; layer++ {
		for i, p := range patterns {
			if p.Match(text) {
				return DeniedError{Pattern: i}
			}
		}
		start := bytes.TrimLeft(text, " \t\r\n")
		if layer == maxLayers || len(start) == 0 || strings.IndexByte(`{["`, start[0]) < 0 || bytes.IndexByte(text, '\\') < 0 {
			return nil
		}
		decoded := unescape(text)
		if len(decoded) == len(text) {
			return nil
		}
		text = decoded
	}
}

// unescape decodes JSON's escapes and leaves the rest. It does not parse, since a model reads broken JSON just as well.
func unescape(text []byte) []byte {
	const escapes, meanings = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
	out := make([]byte, 0, len(text))
	for {
		at := bytes.IndexByte(text, '\\')
		if at < 0 || at == len(text)-1 {
			return append(out, text...)
		}
		out, text = append(out, text[:at]...), text[at:]
		if i := strings.IndexByte(escapes, text[1]); i >= 0 {
			out, text = append(out, meanings[i]), text[2:]
		} else if r, ok := codeUnit(text); ok {
			text = text[6:]
			if low, ok := codeUnit(text); ok && utf16.DecodeRune(r, low) != utf8.RuneError {
				r, text = utf16.DecodeRune(r, low), text[6:]
			}
			out = utf8.AppendRune(out, r)
		} else {
			out, text = append(out, '\\'), text[1:]
		}
	}
}

// codeUnit reads \uXXXX at the start of text.
func codeUnit(text []byte) (rune, bool) {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	n, err := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(n), err == nil
}
