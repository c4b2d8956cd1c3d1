// Package http1 owns the HTTP/1 wire format, for a proxy. It differs from net/http in keeping a request's target and
// the spelling and order of its fields, and in refusing any message whose length two parsers could disagree on.
package http1

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Error is a fault in a message. It never quotes the message, which may hold a credential.
type Error string

func (e Error) Error() string { return string(e) }

// ErrTooLarge reports a head or a trailer that is over its limit.
const ErrTooLarge = Error("the header is too large")

// Field is a header or trailer line.
type Field struct{ Name, Value string }

// Is reports whether the field has the given name, in any letter case.
func (f Field) Is(name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// Fields are the lines of a header or a trailer, in order.
type Fields []Field

// Get returns the first value of the named field.
func (fs Fields) Get(name string) string {
	for _, f := range fs {
		if f.Is(name) {
			return f.Value
		}
	}
	return ""
}

// HasToken reports whether the named field lists token.
func (fs Fields) HasToken(name, token string) bool {
	for _, f := range fs {
		if f.Is(name) && httpguts.HeaderValuesContainsToken([]string{f.Value}, token) {
			return true
		}
	}
	return false
}

// Without removes the named fields, in place.
func (fs Fields) Without(names ...string) Fields {
	return slices.DeleteFunc(fs, func(f Field) bool { return slices.ContainsFunc(names, f.Is) })
}

// notForwarded are the fields that belong to one hop, and those that a Writer derives from the message.
var notForwarded = []string{
	"Connection", "Proxy-Connection", "Keep-Alive", "TE", "Upgrade", "Proxy-Authorization", "Proxy-Authenticate",
	"Transfer-Encoding", "Content-Length", "Host",
}

// EndToEnd removes, in place, every field that must not be passed on, those that Connection names included.
func (fs Fields) EndToEnd() Fields {
	var named map[string]bool
	for _, f := range fs {
		if !f.Is("Connection") || strings.EqualFold(f.Value, "keep-alive") {
			continue
		}
		if named == nil {
			named = map[string]bool{}
		}
		for token := range strings.SplitSeq(f.Value, ",") {
			named[strings.ToLower(trim(token))] = true
		}
	}
	if named != nil {
		fs = slices.DeleteFunc(fs, func(f Field) bool { return named[strings.ToLower(f.Name)] })
	}
	return fs.Without(notForwarded...)
}

// NoLength is the Length of a message with no Content-Length.
const NoLength = -1

// Head is what requests and responses have in common.
type Head struct {
	Fields Fields
	// Length is the Content-Length, or NoLength. It is NoLength for a chunked message.
	Length  int64
	Chunked bool
	// Legacy is true for HTTP/1.0.
	Legacy bool
	// Close is true if the connection ends with this exchange.
	Close bool
	// Upgrade is the protocol that the message asks or agrees to switch to.
	Upgrade string
}

// Request is the head of a request.
type Request struct {
	Head
	Method string
	// Target is the path and query exactly as they were sent, or "*", or the authority of a CONNECT.
	Target string
	// Scheme is set for a target in absolute form, whose authority is then in Host.
	Scheme string
	Host   string
}

// HasBody reports whether any bytes follow the head.
func (r *Request) HasBody() bool { return r.Chunked || r.Length > 0 }

// Response is the head of a response.
type Response struct {
	Head
	Status int
	Reason string
	// NoBody is true if nothing follows the head, whatever Length says.
	NoBody bool
}

// Bodiless reports whether a response with this status, to this method, can have no body.
func Bodiless(method string, status int) bool {
	return method == http.MethodHead || status < http.StatusOK || status == http.StatusNoContent || status == http.StatusNotModified
}

func trim(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}
