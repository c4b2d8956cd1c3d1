package aggregated

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
)

func TestALargeOrCompressedRequestDoesNotReachTheService(t *testing.T) {
	_, handler := servicev1.NewSluiceHandler(waiting{})
	s := &server{Config: Config{Service: handler}}
	post := func(body []byte, encoding string) int {
		req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, servicev1.SluiceGetUsageProcedure, bytes.NewReader(body))
		req.Header = http.Header{"Content-Type": {"application/json"}, "Content-Encoding": {encoding}}
		w := httptest.NewRecorder()
		s.call(w, req)
		return w.Code
	}
	large := []byte(`{"namespace": "` + strings.Repeat("a", smallRequest) + `"}`)
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := writer.Write(large)
	require.NoError(t, err)
	require.NoError(t, writer.Close())

	assert.Equal(t, http.StatusOK, post([]byte("{}"), ""))
	assert.Equal(t, http.StatusTooManyRequests, post(large, ""))
	assert.Equal(t, http.StatusBadRequest, post(compressed.Bytes(), "gzip"))
}
