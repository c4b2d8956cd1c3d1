// Package failure owns the control plane's one kind of error. Whether to retry, the condition and the event, the
// service's status code and the command's exit code all follow from its fields, so nothing has to read a message.
package failure

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Error says why something could not be done.
type Error struct {
	// Code is the class of the failure. gRPC and Connect number their codes alike.
	Code codes.Code
	// Reason is the reason of the condition and the event that show the failure, if an object shows it.
	Reason string
	// Message names the action, the object and the cause.
	Message string
	// Remedy says what the user can do, and may be empty.
	Remedy string
	// Retry is true if the same request may succeed later with no change by the user.
	Retry bool
	// Err is the cause, for errors.Is. Message already describes it.
	Err error
}

// New returns a failure with a formatted message, which may wrap a cause with %w.
func New(code codes.Code, format string, args ...any) *Error {
	err := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: err.Error(), Retry: passes(code), Err: errors.Unwrap(err)}
}

// NotReady returns the failure of an object whose condition has this reason and message.
func NotReady(reason, message string) *Error {
	return &Error{Code: codes.FailedPrecondition, Reason: reason, Message: message}
}

// Temporary marks err as a fault that passes without help.
func Temporary(err error) *Error {
	temporary := From(err)
	temporary.Retry = true
	return temporary
}

// From describes any error that is not nil as a new Error. One that wraps an Error keeps its fields, and adds to its message.
func From(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		described := *known
		if error(known) != err { //nolint:errorlint // It asks whether anything wraps the failure.
			// The text of err has the reason and the remedy already.
			described.Message, described.Remedy, described.Err = err.Error(), "", err
		}
		return &described
	}
	described := status.Convert(err)
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		described = status.FromContextError(err)
	}
	return &Error{Code: described.Code(), Message: described.Message(), Retry: passes(described.Code()), Err: err}
}

// Is reports whether err is a failure with this code.
func Is(err error, code codes.Code) bool { return err != nil && From(err).Code == code }

// Retryable reports whether err is a failure that may pass without help.
func Retryable(err error) bool { return err != nil && From(err).Retry }

func passes(code codes.Code) bool { return code == codes.Unavailable || code == codes.Aborted }

// WithRemedy sets the remedy, and returns e.
func (e *Error) WithRemedy(format string, args ...any) *Error {
	e.Remedy = fmt.Sprintf(format, args...)
	return e
}

// Text is the message and the remedy, as a condition or an event shows them.
func (e *Error) Text() string {
	if e.Remedy == "" {
		return e.Message
	}
	return e.Message + ": " + e.Remedy
}

// Error is Text after the reason, if there is one and the text does not come from a wrapped failure that has named it.
func (e *Error) Error() string {
	if inner, ok := errors.AsType[*Error](e.Err); e.Reason == "" || ok && inner.Reason == e.Reason {
		return e.Text()
	}
	return e.Reason + ": " + e.Text()
}

func (e *Error) Unwrap() error { return e.Err }

// ExitCode is the exit code of a client command that ends with this failure.
func (e *Error) ExitCode() int {
	switch e.Code {
	case codes.NotFound:
		return 3
	case codes.AlreadyExists, codes.Aborted:
		return 4
	case codes.PermissionDenied, codes.Unauthenticated:
		return 5
	default:
		return 1
	}
}
