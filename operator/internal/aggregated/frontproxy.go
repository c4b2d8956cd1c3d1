package aggregated

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// frontProxyConfig is the ConfigMap of kube-system in which the API server says how to recognise it.
const frontProxyConfig = "extension-apiserver-authentication"

// frontProxy is the API server's client certificate, and the headers in which it names the user.
type frontProxy struct {
	roots *x509.CertPool
	// names are the common names that are accepted. None means any.
	names                                                []string
	userHeaders, uidHeaders, groupHeaders, extraPrefixes []string
}

func (s *server) loadFrontProxy(ctx context.Context) error {
	config, err := s.Kubernetes.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, frontProxyConfig, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read how to recognise the API server: %w", err)
	}
	proxy := &frontProxy{roots: x509.NewCertPool()}
	if !proxy.roots.AppendCertsFromPEM([]byte(config.Data["requestheader-client-ca-file"])) {
		s.proxy.Store(nil)
		return errors.New("the API server has no aggregation layer: give it --requestheader-client-ca-file and a proxy client certificate")
	}
	for key, list := range map[string]*[]string{
		"allowed-names": &proxy.names, "username-headers": &proxy.userHeaders, "uid-headers": &proxy.uidHeaders,
		"group-headers": &proxy.groupHeaders, "extra-headers-prefix": &proxy.extraPrefixes,
	} {
		if err := json.Unmarshal([]byte(cmp.Or(config.Data["requestheader-"+key], "[]")), list); err != nil {
			return fmt.Errorf("read requestheader-%s of the ConfigMap %s: %w", key, frontProxyConfig, err)
		}
	}
	s.proxy.Store(proxy)
	return nil
}

func (p *frontProxy) sent(req *http.Request) bool {
	if req.TLS == nil || len(req.TLS.PeerCertificates) == 0 {
		return false
	}
	leaf := req.TLS.PeerCertificates[0]
	options := x509.VerifyOptions{Roots: p.roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range req.TLS.PeerCertificates[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := leaf.Verify(options)
	return err == nil && (len(p.names) == 0 || slices.Contains(p.names, leaf.Subject.CommonName))
}

func (p *frontProxy) subject(header http.Header) authorizationv1.SubjectAccessReviewSpec {
	spec := authorizationv1.SubjectAccessReviewSpec{Extra: map[string]authorizationv1.ExtraValue{}}
	for _, name := range p.userHeaders {
		spec.User = cmp.Or(spec.User, header.Get(name))
	}
	for _, name := range p.uidHeaders {
		spec.UID = cmp.Or(spec.UID, header.Get(name))
	}
	for _, name := range p.groupHeaders {
		spec.Groups = append(spec.Groups, header.Values(name)...)
	}
	for name, values := range header {
		for _, prefix := range p.extraPrefixes {
			if escaped, ok := strings.CutPrefix(strings.ToLower(name), strings.ToLower(prefix)); ok {
				key, _ := url.PathUnescape(escaped)
				spec.Extra[cmp.Or(key, escaped)] = values
			}
		}
	}
	return spec
}
