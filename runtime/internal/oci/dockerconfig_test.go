package oci_test

import (
	"fmt"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/oci"
)

func usernames(t *testing.T, config, repository string) []string {
	t.Helper()
	parsed, err := oci.ParseDockerConfig([]byte(config))
	require.NoError(t, err)
	repo, err := name.NewRepository(repository)
	require.NoError(t, err)
	var names []string
	for _, login := range parsed.Logins(repo) {
		names = append(names, login.Username)
	}
	return names
}

func TestALoginAppliesOnlyToWhatItsKeyNames(t *testing.T) {
	for _, c := range []struct {
		key, repository string
		applies         bool
	}{
		{"r.test", "r.test/app", true},
		{"https://R.test/v2/", "r.test/app", true},
		{"https://index.docker.io/v1/", "alpine", true},
		{"docker.io", "team/app", true},
		{"*.r.test", "eu.r.test/app", true},
		{"r.test/team", "r.test/team/app", true},
		{"[::1]:5000", "[::1]:5000/app", true},
		{"r.test", "r.test:5000/app", false},
		{"r.test", "r.test.example.com/app", false},
		{"r.test", "eu.r.test/app", false},
		{"*.r.test", "a.b.r.test/app", false},
		{"r.test/team", "r.test/teammate/app", false},
	} {
		config := fmt.Sprintf(`{"auths": {%q: {"username": "ann", "password": "x"}}}`, c.key)
		assert.Equal(t, c.applies, len(usernames(t, config, c.repository)) == 1, "%+v", c)
	}
}

func TestTheMostSpecificLoginComesFirstInEitherFormat(t *testing.T) {
	logins := `{"*.test": {"username": "wildcard"}, "https://r.test": {"username": "host"}, "r.test/team": {"username": "path"}}`
	for _, config := range []string{logins, `{"auths": ` + logins + `}`} {
		assert.Equal(t, []string{"path", "host", "wildcard"}, usernames(t, config, "r.test/team/app"))
	}
}
