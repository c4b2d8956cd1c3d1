package orphans

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store/embedded"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

func TestAnotherNamespacesRevisionDoesNotTakeASandboxWithoutARecord(t *testing.T) {
	s, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
	require.NoError(t, err)
	defer s.Close()
	revision, err := s.Create(t.Context(), &v1alpha1.Revision{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "theirs"}})
	require.NoError(t, err)
	golden := "golden-" + string(revision.GetUID())

	sandbox := ownerOf(s, "actor-1", &workerv1.Description{Namespace: "team", Name: "a1", Base: golden})
	assert.Equal(t, "team", sandbox.Namespace)
	assert.Equal(t, UnknownInputs, sandbox.RevisionSpec.Inputs)
	assert.Equal(t, "theirs", ownerOf(s, "actor-2", &workerv1.Description{Namespace: "other", Name: "a2", Base: golden}).Revision)
	assert.Equal(t, "other", ownerOf(s, "state-1", &workerv1.Description{Base: golden}).Namespace)
}
