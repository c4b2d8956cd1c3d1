package model

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"
)

// These bound memory, whatever a route's limits are.
const (
	maxBodyBytes   = 32 << 20
	maxCallerCalls = 256
	maxCallerBytes = 2 * maxBodyBytes
	maxServerBytes = 8 * maxBodyBytes
)

// load counts the calls in flight and the bytes of their bodies. It forgets a caller that has none.
type load struct {
	mu      sync.Mutex
	callers map[string]callerLoad
	bytes   int
}

type callerLoad struct{ calls, bytes int }

// add changes a caller's load, unless that would pass a bound.
func (l *load) add(uid string, calls, bytes int) *refusal {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := callerLoad{l.callers[uid].calls + calls, l.callers[uid].bytes + bytes}
	switch {
	case next.calls > maxCallerCalls || next.bytes > maxCallerBytes:
		return tooMany.because("a caller may have %d calls and %d MiB of requests in flight", maxCallerCalls, maxCallerBytes>>20)
	case l.bytes+bytes > maxServerBytes:
		return unavailable.because("the gateway has %d MiB of requests in flight", maxServerBytes>>20)
	case next.calls == 0:
		delete(l.callers, uid)
	default:
		l.callers[uid] = next
	}
	l.bytes += bytes
	return nil
}

// readBody counts bytes as they come, so a length that is only claimed takes nothing from other callers.
func (c *call) readBody() ([]byte, *refusal) {
	const step = 64 << 10
	if coding := c.req.Header.Get("Content-Encoding"); coding != "" && !strings.EqualFold(coding, "identity") {
		return nil, encoded.because("the body must not be compressed")
	}
	oversized := c.req.ContentLength > maxBodyBytes
	body := bytes.NewBuffer(make([]byte, 0, min(max(0, c.req.ContentLength), step)+bytes.MinRead))
	for !oversized {
		n, err := io.CopyN(body, c.req.Body, step)
		if oversized = body.Len() > maxBodyBytes; oversized {
			break
		}
		if refused := c.load.add(c.caller.UID, 0, int(n)); refused != nil {
			return nil, refused
		}
		c.bodyBytes += int(n)
		if errors.Is(err, io.EOF) {
			c.client.bodyRead()
			return body.Bytes(), nil
		} else if err != nil {
			return nil, invalid.because("the body was cut short, or took over %s to arrive", clientPatience)
		}
	}
	// Or net/http would wait for more of the body before it answers.
	c.client.Header().Set("Connection", "close")
	return nil, tooLarge.because("the body is over %d MiB", maxBodyBytes>>20)
}
