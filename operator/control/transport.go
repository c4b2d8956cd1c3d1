package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"syscall"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/internal/wire"
)

func call[Result any](ctx context.Context, c *Client, name string, request wire.Request) (Result, error) {
	var result Result
	body, err := c.post(ctx, name, request)
	if err != nil {
		return result, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return result, c.explain(ctx, err)
	}
	if err := json.Unmarshal(data, &result); err != nil {
		return result, fmt.Errorf("read the daemon's answer to %s: %w", name, err)
	}
	return result, nil
}

// post returns the body of a successful answer.
func (c *Client) post(ctx context.Context, name string, request wire.Request) (io.ReadCloser, error) {
	data, err := json.Marshal(request)
	if err != nil {
		return nil, fmt.Errorf("encode the %s request: %w", name, err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://sluice"+wire.Prefix+name, bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("make the %s request: %w", name, err)
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	var refused wire.Failure
	switch err := json.NewDecoder(resp.Body).Decode(&refused); {
	case err != nil || refused.Message == "":
		return nil, fmt.Errorf("the daemon answered %s with status %d: check that it is the same version of Sluice", name, resp.StatusCode)
	case refused.NotReady != "":
		return nil, failure.NotReady(refused.NotReady, refused.Message)
	case refused.Status != nil:
		return nil, &apierrors.StatusError{ErrStatus: *refused.Status}
	}
	return nil, errors.New(refused.Message)
}

// explain turns a failure to talk to the daemon into what the user should do about it.
func (c *Client) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w on %s: only root may use the daemon, so run the command with sudo", fs.ErrPermission, c.socket)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("%w at %s: start one with `sudo sluice serve`, or pass the --state-dir that it uses", ErrNoDaemon, c.socket)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return fmt.Errorf("the daemon at %s stopped during the call: start it again, and check the outcome with `sluice get`", c.socket)
	}
	return fmt.Errorf("call the daemon at %s: %w", c.socket, err)
}
