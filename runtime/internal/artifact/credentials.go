package artifact

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice-dev/sluice/runtime/internal/oci"
)

const redacted = "[redacted]"

// ErrWrongCredentials means that the credentials are of a kind that the artifact's source cannot use.
var ErrWrongCredentials = errors.New("wrong kind of credentials")

// Credentials gives access to one artifact. The zero value is anonymous. It prints and logs as "[redacted]".
type Credentials struct {
	// Username and Password serve git and OCI.
	Username, Password string
	// DockerConfig is the content of a .dockerconfigjson, and serves OCI.
	DockerConfig []byte
	// AccessKeyID, SecretAccessKey and the optional SessionToken serve S3.
	AccessKeyID, SecretAccessKey, SessionToken string
}

// CredentialsFromSecret reads the data of a basic-auth, Docker config or AWS key Secret, which it tells by the keys.
func CredentialsFromSecret(data map[string][]byte) (Credentials, error) {
	var c Credentials
	for key, field := range map[string]*string{
		"username":              &c.Username,
		"password":              &c.Password,
		"AWS_ACCESS_KEY_ID":     &c.AccessKeyID,
		"AWS_SECRET_ACCESS_KEY": &c.SecretAccessKey,
		"AWS_SESSION_TOKEN":     &c.SessionToken,
	} {
		*field = strings.TrimRight(string(data[key]), "\r\n")
		if strings.ContainsFunc(*field, unicode.IsControl) {
			return Credentials{}, fmt.Errorf("the Secret's key %q holds a line break or another control character", key)
		}
	}
	for _, key := range []string{".dockercfg", ".dockerconfigjson"} {
		if content, ok := data[key]; ok {
			if _, err := oci.ParseDockerConfig(content); err != nil {
				return Credentials{}, fmt.Errorf("the Secret's key %q: %w", key, err)
			}
			c.DockerConfig = slices.Clone(content)
		}
	}
	if c.AccessKeyID+c.SecretAccessKey+c.SessionToken != "" && !c.hasAWSKey() {
		return Credentials{}, errors.New("the Secret needs both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	if c.anonymous() {
		return Credentials{}, errors.New("the Secret holds no credentials; give it username and password, " +
			".dockerconfigjson, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	return c, nil
}

// Format keeps the values out of every fmt verb.
func (Credentials) Format(f fmt.State, _ rune) {
	_, _ = io.WriteString(f, redacted)
}

// LogValue keeps the values out of structured logs.
func (Credentials) LogValue() slog.Value {
	return slog.StringValue(redacted)
}

func (c Credentials) hasBasic() bool  { return c.Username != "" || c.Password != "" }
func (c Credentials) hasAWSKey() bool { return c.AccessKeyID != "" && c.SecretAccessKey != "" }

func (c Credentials) anonymous() bool {
	return !c.hasBasic() && len(c.DockerConfig) == 0 && c.AccessKeyID+c.SecretAccessKey == ""
}

// check refuses a Secret of the wrong kind, which would otherwise show only as a puzzling 401.
func (c Credentials) check(spec Spec) error {
	switch {
	case c.anonymous():
		return nil
	case spec.Git != nil && !c.hasBasic():
		return fmt.Errorf("%w: git needs a Secret with username and password", ErrWrongCredentials)
	case spec.OCI != nil && !c.hasBasic() && len(c.DockerConfig) == 0:
		return fmt.Errorf("%w: a registry needs a Secret with .dockerconfigjson, or with username and password", ErrWrongCredentials)
	case spec.S3 != nil && !c.hasAWSKey():
		return fmt.Errorf("%w: S3 needs a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", ErrWrongCredentials)
	}
	return nil
}

// redact removes the secrets from text that a server may have echoed them into.
func (c Credentials) redact(text string) string {
	secrets := []string{c.Password, c.AccessKeyID, c.SecretAccessKey, c.SessionToken}
	if c.hasBasic() {
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(c.Username+":"+c.Password)))
	}
	config, _ := oci.ParseDockerConfig(c.DockerConfig)
	for _, login := range config {
		secrets = append(secrets, login.Auth, login.Password, login.IdentityToken, login.RegistryToken)
	}
	// Longest first, in case one secret contains another.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, redacted)
		}
	}
	return text
}
