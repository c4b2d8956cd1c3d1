package failure_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/internal/failure"
)

func TestRetryAndTheExitCodeFollowFromAFailure(t *testing.T) {
	for _, c := range []struct {
		err   error
		text  string
		retry bool
		exit  int
	}{
		{errors.New("plain"), "plain", false, 1},
		{context.Canceled, "context canceled", false, 1},
		{status.Error(codes.Unavailable, "no worker"), "no worker", true, 1},
		{failure.Temporary(io.EOF), "EOF", true, 1},
		{failure.New(codes.NotFound, "no a1").WithRemedy("create it"), "no a1: create it", false, 3},
		{fmt.Errorf("fork: %w", failure.New(codes.AlreadyExists, "a2 exists").WithRemedy("rename it")), "fork: a2 exists: rename it", false, 4},
		{failure.New(codes.Aborted, "a conflict"), "a conflict", true, 4},
		{failure.New(codes.PermissionDenied, "not yours"), "not yours", false, 5},
		{failure.NotReady("Exited", "code 2"), "Exited: code 2", false, 1},
		{fmt.Errorf("resume: %w", failure.NotReady("Exited", "code 2")), "resume: Exited: code 2", false, 1},
	} {
		described := failure.From(c.err)
		assert.Equal(t, c.text, described.Error())
		assert.Equal(t, c.retry, failure.Retryable(c.err), c.text)
		assert.Equal(t, c.exit, described.ExitCode(), c.text)
	}
}

func TestAFailureKeepsItsCause(t *testing.T) {
	assert.ErrorIs(t, failure.New(codes.Internal, "read: %w", io.EOF), io.EOF)
	assert.ErrorIs(t, failure.Temporary(fmt.Errorf("read: %w", io.EOF)), io.EOF)
}
