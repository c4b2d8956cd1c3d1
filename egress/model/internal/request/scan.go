package request

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
)

const (
	maxDepth = 200
	// maxMembers bounds the top level, and maxNested any other object, whose names are kept to find duplicates.
	maxMembers = 1024
	maxNested  = 1 << 16
	// bytesPerToken is about right for English and code.
	bytesPerToken = 4
	// mediaBytes is what inline media counts as, since its tokens have little to do with its size.
	mediaBytes = 1600 * bytesPerToken
)

// scanner walks a document once. It keeps no tree, so its memory does not grow with the number of values.
type scanner struct {
	body    []byte
	decoder *jsontext.Decoder
	rules   Rules
	// text is the string that was read last, decoded.
	text []byte
	// size is the bytes that the model will read.
	size int64
}

// joined is the text of an array of parts.
type joined struct {
	text  []byte
	parts int
}

func newScanner(body []byte, rules Rules) *scanner {
	// The decoder reads a bytes.Buffer in place. It refuses duplicate names and invalid UTF-8.
	return &scanner{body: body, decoder: jsontext.NewDecoder(bytes.NewBuffer(body)), rules: rules}
}

func (s *scanner) tokens() int64 { return (s.size + bytesPerToken - 1) / bytesPerToken }

// document checks the whole body, and returns its top level.
func (s *scanner) document() (object, error) {
	top, err := s.topLevel()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		// The whole error would quote the path to the fault, which can be as long as the body.
		return nil, fmt.Errorf("the body is not valid JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
	return top, err
}

func (s *scanner) topLevel() (top object, err error) {
	var seen names
	if token, err := s.decoder.ReadToken(); err != nil || token.Kind() != jsontext.KindBeginObject {
		return nil, errors.New("the body must be a JSON object")
	}
	for s.decoder.PeekKind() != jsontext.KindEndObject {
		if len(top) == maxMembers {
			return nil, fmt.Errorf("an object has more than %d keys", maxMembers)
		}
		if err := s.readString(); err != nil {
			return nil, err
		}
		name, start := string(s.text), s.decoder.InputOffset()
		as, err := s.key(plain, &seen)
		if err != nil {
			return nil, err
		}
		if name == "tools" {
			as = tools
		}
		if err := s.value(as, nil); err != nil {
			return nil, err
		}
		top = append(top, member{name, bytes.TrimLeft(s.body[start:s.decoder.InputOffset()], ": \t\r\n")})
	}
	if _, err := s.decoder.ReadToken(); err != nil {
		return nil, err
	}
	if _, err := s.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the body has more after its JSON object")
	}
	return top, nil
}

// key returns the role of the member whose name was read last. seen has the names before it in its object.
func (s *scanner) key(parent role, seen *names) (role, error) {
	name := string(s.text)
	folded := fold(name)
	if s.rules.OneSpelling {
		if first, ok := (*seen)[folded]; ok {
			return plain, fmt.Errorf("an object has the keys %.64q and %.64q, which the route's webhook may take for one", first, name)
		}
		if *seen == nil {
			*seen = names{}
		}
		(*seen)[folded] = name
	}
	return roleOf(folded, parent), nil
}

// readString reads a name or a string into s.text, and matches it. The decoder refuses a name that is not a string.
func (s *scanner) readString() error {
	if s.decoder.PeekKind() != jsontext.KindString {
		_, err := s.decoder.ReadToken()
		return err
	}
	raw, err := s.decoder.ReadValue()
	if err != nil {
		return err
	}
	if s.text, err = jsontext.AppendUnquote(s.text[:0], raw); err != nil {
		return err
	}
	return Match(s.rules.Deny, s.text)
}

func (s *scanner) value(as role, run *joined) error {
	switch s.decoder.PeekKind() {
	case jsontext.KindBeginObject:
		return s.object(as, run)
	case jsontext.KindBeginArray:
		return s.array(as)
	case jsontext.KindString:
		return s.string(as, run)
	}
	// A number may be a card's, or a token of an embedding's input.
	literal, err := s.decoder.ReadValue()
	if err != nil || literal.Kind() != jsontext.KindNumber {
		return err
	}
	s.size += bytesPerToken
	return Match(s.rules.Deny, literal)
}

func (s *scanner) string(as role, run *joined) error {
	if err := s.readString(); err != nil {
		return err
	}
	size := len(s.text)
	switch {
	case as == media && !bytes.ContainsAny(s.text, " \t"):
		size = min(size, mediaBytes)
	case as == toolModel && s.rules.Model != "" && string(s.text) != s.rules.Model:
		return errors.New("a tool may not name another model: the route pins its model")
	case as == toolType && s.rules.MaxOutput > 0 && isAdvisor(string(s.text)):
		return errors.New("an advisor tool is not allowed: its output is outside the route's cap")
	case (as == part || as == partText) && len(s.rules.Deny) > 0:
		run.text = append(run.text, s.text...)
		run.parts++
	}
	s.size += int64(size)
	return nil
}

func (s *scanner) enter() error {
	if s.decoder.StackDepth() >= maxDepth {
		return fmt.Errorf("the body is nested more than %d deep", maxDepth)
	}
	_, err := s.decoder.ReadToken()
	return err
}

func (s *scanner) object(as role, run *joined) error {
	if err := s.enter(); err != nil {
		return err
	}
	hasText := false
	var seen names
	for members := 0; s.decoder.PeekKind() != jsontext.KindEndObject; members++ {
		if members == maxNested {
			return fmt.Errorf("an object has more than %d keys", maxNested)
		}
		if err := s.readString(); err != nil {
			return err
		}
		s.size += int64(len(s.text))
		next, err := s.key(as, &seen)
		if err != nil {
			return err
		}
		if next == partText {
			// The provider would read one of the two, and the other would break up the joined text.
			if hasText {
				return errors.New(`a part has two spellings of the key "text"`)
			}
			hasText = true
		}
		if err := s.value(next, run); err != nil {
			return err
		}
	}
	_, err := s.decoder.ReadToken()
	return err
}

func (s *scanner) array(as role) error {
	if err := s.enter(); err != nil {
		return err
	}
	element := plain
	switch as {
	case parts:
		element = part
	case tools:
		element = tool
	}
	var run joined
	for s.decoder.PeekKind() != jsontext.KindEndArray {
		if err := s.value(element, &run); err != nil {
			return err
		}
	}
	if _, err := s.decoder.ReadToken(); err != nil || run.parts < 2 {
		return err
	}
	return Match(s.rules.Deny, run.text)
}
