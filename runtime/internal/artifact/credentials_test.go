package artifact_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/artifact"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

// secret makes a Secret's data from keys and values in turn.
func secret(pairs ...string) map[string][]byte {
	data := map[string][]byte{}
	for i := 0; i < len(pairs); i += 2 {
		data[pairs[i]] = []byte(pairs[i+1])
	}
	return data
}

func TestCredentialsFromSecretTellsKindsByTheirKeys(t *testing.T) {
	config := registry.DockerConfig("registry.test", "ann", "hunter2")
	for _, c := range []struct {
		data map[string][]byte
		want artifact.Credentials
	}{
		{secret("username", "ann\n", "password", "hunter2\r\n"), artifact.Credentials{Username: "ann", Password: "hunter2"}},
		{secret(".dockerconfigjson", string(config)), artifact.Credentials{DockerConfig: config}},
		{
			secret("AWS_ACCESS_KEY_ID", "id", "AWS_SECRET_ACCESS_KEY", "key\n", "AWS_SESSION_TOKEN", "token", "other", "x"),
			artifact.Credentials{AccessKeyID: "id", SecretAccessKey: "key", SessionToken: "token"},
		},
	} {
		got, err := artifact.CredentialsFromSecret(c.data)
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
	for want, data := range map[string]map[string][]byte{
		"holds no credentials":          secret("token", "hunter2"),
		`"password" holds a line break`: secret("username", "ann", "password", "hunter2\nmore"),
		"needs both":                    secret("AWS_SECRET_ACCESS_KEY", "hunter2"),
		"malformed":                     secret(".dockerconfigjson", "hunter2"),
	} {
		_, err := artifact.CredentialsFromSecret(data)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestCredentialsAreNeverPrintedOrLogged(t *testing.T) {
	creds := artifact.Credentials{Password: "hunter2", SecretAccessKey: "hunter2"}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v %s", creds, &creds, creds, []artifact.Credentials{creds})
	slog.New(slog.NewJSONHandler(&out, nil)).Info("fetch", "credentials", creds)

	assert.NotContains(t, out.String(), "hunter2")
	assert.Equal(t, 5, strings.Count(out.String(), "[redacted]"))
}

func TestCredentialsThatAServerEchoesStayOutOfErrors(t *testing.T) {
	echo := func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, password, _ := r.BasicAuth()
			fmt.Fprintf(w, `{"header": %q, "password": %q}`, r.Header.Get("Authorization"), password)
		})
	}
	reg := registry.Start(t, registry.Options{Username: "ann", Password: "hunter2", TokenService: &front.Options{Wrap: echo}})
	spec := ociSpec(reg.Push(t, "a:1", skill(t)))

	for _, creds := range []artifact.Credentials{{Username: "ann", Password: "hunter2"}, {DockerConfig: reg.DockerConfig()}} {
		assert.ErrorContains(t, fetchError(t, newFetcher(t), spec, creds), `{"header": "Basic [redacted]", "password": "[redacted]"}`)
	}
}
