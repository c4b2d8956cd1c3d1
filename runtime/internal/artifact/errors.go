package artifact

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"github.com/sluice-dev/sluice/internal/printable"
)

// maxMessage bounds an error's text, in bytes. Servers and archives choose parts of it, and it ends up in conditions.
const maxMessage = 1000

// InvalidError means that the artifact or its description is at fault, so that trying again will not help.
type InvalidError struct {
	Reason string
}

func (e *InvalidError) Error() string { return e.Reason }

// StatusError means that a server's final answer had an HTTP status of 400 or more, or asked for a sign-in.
type StatusError struct {
	// URL is that of the request that failed, without its query. After a redirect it is not the artifact's own.
	URL string
	// Host is the host of URL, with its port if it has one.
	Host   string
	Status int
}

func (e *StatusError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("%s answered HTTP %d %s", e.URL, e.Status, http.StatusText(e.Status)))
	if e.Status < http.StatusBadRequest {
		text += " with a sign-in page"
	}
	if e.Status < http.StatusBadRequest || e.Status == http.StatusUnauthorized || e.Status == http.StatusForbidden {
		text += "; check the artifact's secretRef"
	}
	return text
}

func newStatusError(u *url.URL, status int) *StatusError {
	return &StatusError{URL: (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String(), Host: u.Host, Status: status}
}

// unusable blames content that is already on disk for an error, unless it came from the machine or from cancellation.
func unusable(what string, err error) error {
	_, invalid := errors.AsType[*InvalidError](err)
	errno, system := errors.AsType[syscall.Errno](err)
	if err == nil || invalid || system && errno != syscall.EMLINK ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return &InvalidError{fmt.Sprintf("%s: %v", what, err)}
}

// fetchError is what Fetch returns: one safe line, with the cause reachable.
type fetchError struct {
	text  string
	cause error
}

func (e *fetchError) Error() string { return e.text }
func (e *fetchError) Unwrap() error { return e.cause }

func present(prefix string, err error, creds Credentials) error {
	clean := func(text string) string {
		if text = creds.redact(text); len(text) > maxMessage {
			text = strings.ToValidUTF8(text[:maxMessage], "") + "…"
		}
		return printable.Line(text)
	}
	// Callers show these types by themselves too.
	if invalid, ok := errors.AsType[*InvalidError](err); ok {
		invalid.Reason = clean(invalid.Reason)
	}
	if status, ok := errors.AsType[*StatusError](err); ok {
		status.URL = clean(status.URL)
	}
	return &fetchError{text: clean(prefix + err.Error()), cause: err}
}
