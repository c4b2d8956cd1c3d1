package policy

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/internal/hostname"
)

// reach is how many hosts an origin stands for.
type reach uint8

const (
	oneHost  reach = iota
	oneLabel       // *.suffix
	anyHost
)

// Origin is a normalised scheme, host and port, whose host may be a wildcard. Equal origins compare equal.
type Origin struct {
	scheme audit.Protocol // empty for the bare *
	reach  reach
	host   string // the suffix, for oneLabel
	port   uint16
}

// everything is the bare *: HTTP and HTTPS to any public host, on any port.
var everything = Origin{reach: anyHost}

// ParseOrigin reads an origin as people type it. Letter case, a default port and a trailing slash or dot make no
// difference, and an international name becomes its ASCII form.
func ParseOrigin(s string) (Origin, error) {
	s = strings.TrimSpace(s)
	switch s {
	case "":
		return Origin{}, errors.New("the origin is empty: write one such as https://api.example.com")
	case "*":
		return everything, nil
	}
	origin, rest, err := cutOrigin(s)
	switch {
	case err != nil:
		return Origin{}, fmt.Errorf("origin %q: %w", withoutSecrets(s), err)
	case rest == "" || rest == "/":
		return origin, nil
	case rest[0] != '/' || strings.ContainsAny(rest, "?#"):
		return Origin{}, fmt.Errorf("origin %q has a query or a fragment: write %s", withoutSecrets(s), origin)
	case origin.scheme == audit.TCP:
		return Origin{}, fmt.Errorf("origin %q has a path, which a tcp origin cannot have: write %s", s, origin)
	}
	return Origin{}, fmt.Errorf("origin %q has a path: write %s, and put %q under `paths`", s, origin, rest)
}

// ParseAllow is ParseOrigin for a command line, where a bare host means https://host.
func ParseAllow(s string) (Origin, error) {
	s = strings.TrimSpace(s)
	if s != "" && s != "*" && !strings.Contains(s, "://") {
		s = "https://" + s
	}
	return ParseOrigin(s)
}

// Host returns the host as it is written, wildcard included, but without the brackets of an IPv6 address.
func (o Origin) Host() string {
	switch o.reach {
	case anyHost:
		return "*"
	case oneLabel:
		return "*." + o.host
	default:
		return o.host
	}
}

// String returns the normalised form, which ParseOrigin reads back.
func (o Origin) String() string {
	host := o.Host()
	switch {
	case o == Origin{}, o == everything:
		return host
	case strings.Contains(host, ":"):
		host = "[" + host + "]"
	}
	if o.port != defaultPort(o.scheme) {
		host += ":" + strconv.Itoa(int(o.port))
	}
	return string(o.scheme) + "://" + host
}

// cutOrigin parses the start of a URL and returns the rest untouched. net/url would refuse wildcards, and escapes
// such as %zz that origins accept.
func cutOrigin(url string) (o Origin, rest string, err error) {
	scheme, authority, ok := strings.Cut(url, "://")
	if !ok {
		return o, "", fmt.Errorf("the scheme is missing: write %q", "https://"+withoutSecrets(url))
	}
	switch o.scheme = audit.Protocol(strings.ToLower(scheme)); o.scheme {
	case audit.HTTP, audit.HTTPS, audit.TCP:
	case "ws", "wss":
		return o, "", errors.New("a WebSocket is covered by its HTTP origin: write http:// for ws:// and https:// for wss://")
	default:
		return o, "", errors.New("the scheme must be https, http or tcp: for any other protocol write tcp://HOST:PORT")
	}
	if i := strings.IndexAny(authority, "/?#"); i >= 0 {
		authority, rest = authority[:i], authority[i:]
	}
	if strings.Contains(authority, "@") {
		return o, "", errors.New("it holds a user name or password: put credentials in a Secret, under `authentication`")
	}
	host, port, err := hostname.Split(authority)
	if err != nil {
		return o, "", err
	}
	if o.port = port; port == 0 {
		o.port = defaultPort(o.scheme)
	}
	if o.reach, o.host, err = parsePattern(host); err != nil {
		return o, "", err
	}
	if o.scheme == audit.TCP && (o.reach != oneHost || o.port == 0) {
		return o, "", errors.New("tcp needs an exact host and a port, as in tcp://db.example.com:5432")
	}
	return o, rest, nil
}

func parsePattern(pattern string) (reach, string, error) {
	if pattern == "*" {
		return anyHost, "", nil
	}
	suffix, wild := strings.CutPrefix(pattern, "*.")
	if strings.Contains(suffix, "*") {
		return 0, "", errors.New("* stands only for the whole first label, as in *.example.com")
	}
	host, err := hostname.Typed(suffix)
	if err != nil || !wild {
		return oneHost, host, err
	}
	if _, ok := hostname.Addr(host); ok {
		return 0, "", errors.New("an address cannot have a wildcard")
	}
	return oneLabel, host, nil
}

// withoutSecrets hides the parts of a URL that may hold a credential, since errors reach statuses and logs.
func withoutSecrets(url string) string {
	if i := strings.IndexAny(url, "?#"); i >= 0 {
		url = url[:i+1] + "..."
	}
	start := 0
	if i := strings.Index(url, "://"); i >= 0 {
		start = i + len("://")
	}
	authority, _, _ := strings.Cut(url[start:], "/")
	if at := strings.LastIndex(authority, "@"); at >= 0 {
		url = url[:start] + "..." + url[start+at:]
	}
	return url
}

func defaultPort(scheme audit.Protocol) uint16 {
	switch scheme {
	case audit.HTTP:
		return 80
	case audit.HTTPS:
		return 443
	}
	return 0
}

// parent returns the suffix whose wildcard covers host, or "" if there is none. No rule's suffix can end in a
// number, so the tail of an address matches nothing.
func parent(host string) string {
	_, suffix, _ := strings.Cut(host, ".")
	return suffix
}

// coveredBy lists the origins that cover an exact HTTP or HTTPS origin, the most specific first.
func (o Origin) coveredBy() [4]Origin {
	return [...]Origin{o, {o.scheme, oneLabel, parent(o.host), o.port}, {o.scheme, anyHost, "", o.port}, everything}
}

// asTCP returns the tcp origin with the same host and port.
func (o Origin) asTCP() Origin {
	o.scheme = audit.TCP
	return o
}
