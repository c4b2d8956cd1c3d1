package oci

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

// DockerConfig holds the logins of a Docker configuration file, by registry. It never runs a credential helper.
type DockerConfig map[string]authn.AuthConfig

// ParseDockerConfig reads the content of a .dockerconfigjson, or of the older .dockercfg, which has no "auths" level.
func ParseDockerConfig(content []byte) (DockerConfig, error) {
	var file struct {
		Auths DockerConfig `json:"auths"`
	}
	err := json.Unmarshal(content, &file)
	if err == nil && file.Auths == nil {
		err = json.Unmarshal(content, &file.Auths)
	}
	if err != nil {
		// The decoder's own message can quote the content.
		return nil, errors.New(`the Docker config is malformed; it must be JSON like {"auths": {"HOST": {"auth": "BASE64"}}}`)
	}
	return file.Auths, nil
}

// Logins returns the logins that apply to a repository, the most specific first. As in Kubernetes, a key may have a
// scheme, a path prefix, and a * in any label of its host.
func (c DockerConfig) Logins(repo name.Repository) []authn.AuthConfig {
	var keys []string
	for key, login := range c {
		if login != (authn.AuthConfig{}) && keyMatches(key, repo) {
			keys = append(keys, key)
		}
	}
	// In reverse order, a longer path comes before its prefix and a name comes before a *.
	slices.SortFunc(keys, func(a, b string) int {
		return cmp.Or(strings.Compare(withoutScheme(b), withoutScheme(a)), strings.Compare(b, a))
	})
	logins := make([]authn.AuthConfig, len(keys))
	for i, key := range keys {
		logins[i] = c[key]
	}
	return logins
}

func withoutScheme(key string) string {
	return strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://")
}

func keyMatches(key string, repo name.Repository) bool {
	host, prefix, _ := strings.Cut(strings.TrimSuffix(withoutScheme(key), "/"), "/")
	if prefix == "v1" || prefix == "v2" {
		prefix = ""
	}
	if host == "docker.io" || host == "registry-1.docker.io" {
		host = name.DefaultRegistry
	}
	return hostMatches(strings.ToLower(host), strings.ToLower(repo.RegistryStr())) &&
		(prefix == "" || strings.HasPrefix(repo.RepositoryStr()+"/", prefix+"/"))
}

func hostMatches(pattern, host string) bool {
	p, h := url.URL{Host: pattern}, url.URL{Host: host}
	return p.Port() == h.Port() &&
		slices.EqualFunc(strings.Split(p.Hostname(), "."), strings.Split(h.Hostname(), "."), func(pattern, label string) bool {
			matched, err := path.Match(pattern, label)
			return err == nil && matched
		})
}
