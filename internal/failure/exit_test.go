package failure_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"

	"github.com/sluice-dev/sluice/internal/failure"
)

func TestSeveralFailuresKeepTheirExitCodeOnlyIfTheyAgree(t *testing.T) {
	missing, refused, plain := failure.New(codes.NotFound, "missing"), failure.New(codes.PermissionDenied, "refused"), errors.New("plain")
	for err, want := range map[error]int{
		plain: 1, missing: 3, fmt.Errorf("%w: a hint", refused): 5,
		errors.Join(nil, missing): 3, errors.Join(missing, missing): 3, errors.Join(missing, refused): 1, errors.Join(missing, plain): 1,
	} {
		assert.Equal(t, want, failure.ExitCodeOf(err), err)
	}
}
