package gateway

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"strings"
	"unicode"

	"github.com/sluice-dev/sluice/egress/policy"
)

// Secrets are the values that a policy's credentials name. A request whose value is missing fails with
// CredentialUnavailable. Printing or logging Secrets shows only how many there are.
type Secrets map[policy.SecretKey][]byte

func (s Secrets) String() string { return fmt.Sprintf("Secrets(%d hidden)", len(s)) }

// Format hides the values from every verb.
func (s Secrets) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte(s.String())) }

// LogValue hides the values from log/slog.
func (s Secrets) LogValue() slog.Value { return slog.StringValue(s.String()) }

// headerValue is a credential ready to send, or the reason that it is not.
type headerValue struct {
	value string
	fault string
}

func (s Secrets) headerValues(p *policy.Policy) map[policy.Credential]headerValue {
	values := map[policy.Credential]headerValue{}
	for _, rule := range p.Rules() {
		for _, c := range rule.Credentials {
			values[c] = s.headerValue(c)
		}
	}
	return values
}

func (s Secrets) headerValue(c policy.Credential) headerValue {
	raw, ok := s[c.Secret]
	value := strings.TrimRight(string(raw), "\r\n")
	var fault string
	switch {
	case !ok:
		fault = "is missing"
	case value == "":
		fault = "is empty"
	case strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
		fault = "holds a line break or another control character"
	case c.BasicUser != "":
		return headerValue{value: "Basic " + base64.StdEncoding.EncodeToString([]byte(c.BasicUser+":"+value))}
	default:
		return headerValue{value: c.Prefix + value}
	}
	return headerValue{fault: fmt.Sprintf("the key %q of Secret %q %s", c.Secret.Key, c.Secret.Name, fault)}
}
