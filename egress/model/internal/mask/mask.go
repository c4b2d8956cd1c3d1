// Package mask keeps a key out of what is passed on. It overwrites with asterisks, so lengths do not change.
package mask

import (
	"bytes"
	"io"
	"strings"
)

const (
	// A key below minWhole is an ordinary word or number as likely as not, and masking it would damage answers.
	minWhole = 8
	// minFragments is the same bound for error messages, where damage matters less.
	minFragments = 4
	fragment     = 12
)

// Key is the text to hide.
type Key string

// forms are the key, and the key as the JSON encoders that escape a slash write it.
func (k Key) forms() []string {
	switch {
	case len(k) < minWhole:
		return nil
	case strings.Contains(string(k), "/"):
		return []string{string(k), strings.ReplaceAll(string(k), "/", `\/`)}
	}
	return []string{string(k)}
}

// Whole masks each occurrence of the key in p.
func (k Key) Whole(p []byte) {
	for _, form := range k.forms() {
		overwrite(p, p, form)
	}
}

// Fragments masks each run of p that is a sizeable piece of the key, which catches one that was shortened or escaped.
func (k Key) Fragments(p []byte) {
	if len(k) < minFragments {
		return
	}
	original, size := bytes.Clone(p), min(fragment, len(k))
	for i := 0; i+size <= len(k); i++ {
		overwrite(p, original, string(k[i:i+size]))
	}
	k.Whole(p)
}

// Text is Fragments for a string.
func (k Key) Text(s string) string {
	p := []byte(s)
	k.Fragments(p)
	return string(p)
}

// overwrite masks in p the places where original has text.
func overwrite(p, original []byte, text string) {
	for from := 0; ; {
		i := bytes.Index(original[from:], []byte(text))
		if i < 0 {
			return
		}
		start := from + i
		from = start + len(text)
		// A backslash left before an asterisk would make JSON invalid.
		for start > 0 && original[start-1] == '\\' {
			start--
		}
		for j := start; j < from; j++ {
			p[j] = '*'
		}
	}
}

// Writer masks a key even where it spans two writes. It holds back a tail until Flush.
type Writer struct {
	Key  Key
	To   io.Writer
	held []byte
}

func (w *Writer) Write(p []byte) (int, error) {
	w.held = append(w.held, p...)
	w.Key.Whole(w.held)
	ready := max(0, len(w.held)-2*len(w.Key))
	_, err := w.To.Write(w.held[:ready])
	w.held = append(w.held[:0], w.held[ready:]...)
	return len(p), err
}

// Flush writes the tail.
func (w *Writer) Flush() error {
	_, err := w.To.Write(w.held)
	w.held = nil
	return err
}
