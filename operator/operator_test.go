package operator_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/store/embedded"
	"github.com/sluice-dev/sluice/operator/internal/suite"
)

func newEmbedded(t testing.TB) store.Store {
	s, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func TestEmbedded(t *testing.T) { suite.Run(t, newEmbedded) }

func BenchmarkEmbedded(b *testing.B) { suite.Benchmark(b, newEmbedded) }
