package blob

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/sluice-dev/sluice/internal/cloud"
)

// googleWriteInterval is how often Cloud Storage lets one object be changed. The S3 client's retries can all come sooner.
const googleWriteInterval = time.Second

func isGoogle(u *url.URL) bool {
	return u.Scheme == "https" && strings.HasSuffix(strings.ToLower(u.Hostname()), ".googleapis.com")
}

// googleTransport reaches Google Cloud Storage. It gives an unsigned request an OAuth token, or else fails it.
type googleTransport struct {
	next     http.RoundTripper
	identity *cloud.Identity
	// noKey says why requests are not signed, if they are not.
	noKey error
}

// forGoogle signs with an HMAC key if one is stored. Otherwise requests bear the OAuth token of the pod or the machine,
// which has no key to sign with.
func forGoogle(next http.RoundTripper, identity *cloud.Identity) (*credentials.Credentials, http.RoundTripper) {
	keys := identity.StoredAWSCredentials()
	_, noKey := keys.GetWithContext(nil)
	if noKey != nil {
		keys = credentials.NewStaticV4("", "", "")
	}
	return keys, googleTransport{next, identity, noKey}
}

func (t googleTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.noKey != nil {
		token, err := t.identity.GoogleToken(req.Context())
		if err == nil && !isGoogle(req.URL) {
			err = fmt.Errorf("%s is not Google's", req.URL.Host)
		}
		if err != nil {
			if req.Body != nil {
				req.Body.Close()
			}
			return nil, fmt.Errorf("found no Google Cloud identity (%w), and for an HMAC key %w", err, t.noKey)
		}
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := t.next.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusTooManyRequests {
		select {
		case <-req.Context().Done():
		case <-time.After(googleWriteInterval):
		}
	}
	return resp, err
}
