// Package meter reads what a model call used from the provider's answer, and estimates it where the answer does not say.
package meter

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"strings"
	"sync/atomic"
)

const bytesPerToken = 4

// Meter follows one answer. Only Finishing may be called from another goroutine.
type Meter struct {
	// Anthropic selects that API's way of counting over OpenAI's.
	Anthropic bool

	usage, asides Usage
	// final is true once usage is the provider's last word.
	final     bool
	finishing atomic.Bool
	// textBytes and pieces measure the output that has been seen.
	textBytes, pieces int64
	decoder           jsontext.Decoder
}

// Result returns the provider's final counts. Without them it fills the gaps from input and from the output seen.
func (m *Meter) Result(input int64) (u Usage, estimated bool) {
	u = m.usage
	if !m.final {
		if u.Input+u.CacheRead+u.CacheWrite == 0 {
			u.Input = input
		}
		u.Output = max(u.Output, m.pieces, (m.textBytes+bytesPerToken-1)/bytesPerToken)
	}
	return u.plus(m.asides), !m.final
}

// Finishing reports whether the model has stopped, so that the final counts are about to come.
func (m *Meter) Finishing() bool { return m.finishing.Load() }

// Body meters a whole answer, in memory that does not grow with it. It may stop before r's end.
func (m *Meter) Body(r io.Reader) {
	seen, _ := m.read(r)
	m.textBytes = seen.textBytes
	m.final = m.record(seen.usage)
}

// Event is what an event of a stream turned out to be.
type Event int

// The kinds of event.
const (
	Content Event = iota
	// Partial is not JSON yet: the event may go on in another line.
	Partial
	// OnlyUsage is the chunk that stream_options.include_usage adds.
	OnlyUsage
	// Last ends the answer.
	Last
)

// Event meters the data of one server-sent event.
func (m *Meter) Event(data []byte) Event {
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[DONE]")) {
		m.final = m.usage != Usage{}
		m.finishing.Store(true)
		return Last
	}
	seen, err := m.read(bytes.NewBuffer(data))
	if err != nil {
		return Partial
	}
	// Other events repeat text that a delta has carried.
	if seen.textBytes > 0 && (seen.kind == "" || strings.HasSuffix(seen.kind, "delta")) {
		m.textBytes += seen.textBytes
		m.pieces++
	}
	counted := m.record(seen.usage)
	event := Content
	switch seen.kind {
	case "message_stop", "response.completed", "response.incomplete", "response.failed":
		event = Last
		m.final = m.final || counted
	case "message_delta":
		m.final = counted
	case "response.output_text.done":
		seen.stopped = true
	case "":
		m.final = m.final || counted && (seen.stopped || !seen.content || m.Finishing())
		if seen.usage != nil && !seen.content {
			event = OnlyUsage
		}
	}
	if seen.stopped || event == Last {
		m.finishing.Store(true)
	}
	return event
}

// record reports whether there were counts. Servers that do not count send zeros.
func (m *Meter) record(r *reported) bool {
	if r == nil {
		return false
	}
	u := r.openAI()
	if u == (Usage{}) && !m.Anthropic {
		return false
	}
	if m.Anthropic {
		u = m.usage.atLeast(r.anthropic())
		m.asides = m.asides.atLeast(r.asides())
	}
	m.usage = u
	return u.plus(m.asides) != Usage{}
}

// document is what matters of an answer or an event.
type document struct {
	kind      string
	usage     *reported
	textBytes int64
	// content is true if there is a choice or an error, and stopped if a reason for stopping is given.
	content, stopped bool
}

func (m *Meter) read(r io.Reader) (seen document, err error) {
	d := &m.decoder
	d.Reset(r, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	// top is the member of the outermost object that is being read.
	var top string
	for {
		token, err := d.ReadToken()
		depth := d.StackDepth()
		if err != nil || depth == 0 {
			return seen, err
		}
		seen.content = seen.content || depth > 2 && top == "choices" || depth > 1 && top == "error"
		if in, n := d.StackIndex(depth); in != jsontext.KindBeginObject || n%2 == 0 {
			continue
		}
		name := token.String()
		if depth == 1 {
			top = name
		}
		// Deeper down, "usage" could be the model's own words in a tool's input.
		if name == "usage" && (depth == 1 || depth == 2 && (top == "message" || top == "response")) {
			value, err := d.ReadValue()
			if err != nil {
				return seen, err
			}
			if json.Unmarshal(value, &seen.usage) != nil {
				seen.usage = nil
			}
		} else if d.PeekKind() == jsontext.KindString {
			if token, err = d.ReadToken(); err != nil {
				return seen, err
			}
			seen.note(name, token, depth)
		}
	}
}

func (d *document) note(name string, value jsontext.Token, depth int) {
	switch name {
	case "type":
		if depth == 1 {
			d.kind = value.String()
		}
	case "finish_reason", "stop_reason":
		d.stopped = d.stopped || value.String() != ""
	case "content", "text", "delta", "thinking", "reasoning", "reasoning_content", "refusal", "arguments", "partial_json":
		d.textBytes += int64(len(value.String()))
	}
}
