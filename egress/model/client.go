package model

import (
	"context"
	"net/http"
	"strconv"
	"time"
)

// clientPatience is how long a caller may take to send its body, or to take one write.
const clientPatience = time.Minute

// client is the caller's side of a call. Writes to a caller that has gone succeed, so that metering can go on.
type client struct {
	w       http.ResponseWriter
	control *http.ResponseController
	// present ends when the caller goes, and life when the server closes.
	present, life context.Context
	leave         context.CancelFunc
	unflushed     bool
}

// newClient's release must be called before the handler returns.
func newClient(life context.Context, w http.ResponseWriter, req *http.Request) (c *client, release func()) {
	c = &client{w: w, control: http.NewResponseController(w), life: life}
	c.present, c.leave = context.WithCancel(req.Context())
	// Deadlines only bound a stalled caller, so a writer that lacks them is no error.
	if req.ContentLength != 0 {
		_ = c.control.SetReadDeadline(time.Now().Add(clientPatience))
	}
	hurried := make(chan struct{})
	stop := context.AfterFunc(life, func() {
		defer close(hurried)
		c.hurry()
	})
	return c, func() {
		c.leave()
		if !stop() {
			<-hurried
		}
		// net/http has the end of the answer still to write.
		c.allowWrite()
	}
}

// hurry keeps a stalled caller from holding up Close.
func (c *client) hurry() {
	soon := time.Now().Add(time.Second)
	_ = c.control.SetReadDeadline(soon)
	_ = c.control.SetWriteDeadline(soon)
}

func (c *client) bodyRead() { _ = c.control.SetReadDeadline(time.Time{}) }

func (c *client) Header() http.Header { return c.w.Header() }

func (c *client) begin(status int) {
	c.w.WriteHeader(status)
	c.unflushed = true
}

func (c *client) allowWrite() {
	_ = c.control.SetWriteDeadline(time.Now().Add(clientPatience))
	if c.life.Err() != nil {
		c.hurry()
	}
}

func (c *client) Write(p []byte) (int, error) {
	c.allowWrite()
	if _, err := c.w.Write(p); err != nil {
		c.leave()
	}
	c.unflushed = true
	return len(p), nil
}

func (c *client) flush() {
	if c.unflushed {
		// A failure ends the request's context, and so c.present.
		_ = c.control.Flush()
		c.unflushed = false
	}
}

// answer sends a whole response.
func (c *client) answer(status int, body []byte) {
	c.Header().Set("Content-Length", strconv.Itoa(len(body)))
	c.begin(status)
	_, _ = c.Write(body)
}
