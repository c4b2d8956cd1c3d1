// Command demo is the outside world of `make demo`: a DNS server and an HTTPS origin, both on loopback.
// It writes their ports and the origin's certificate into a directory, and logs each request.
package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/miekg/dns"
)

const host = "skills.example.test"

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: demo DIRECTORY")
	}
	log.Fatal(serve(os.Args[1]))
}

func serve(dir string) error {
	certificate, err := selfSigned()
	if err != nil {
		return err
	}
	origin, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}})
	if err != nil {
		return err
	}
	names, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	settings := fmt.Sprintf("origin=https://%s:%d\nresolver=%s\n", host, origin.Addr().(*net.TCPAddr).Port, names.LocalAddr())
	err = errors.Join(
		os.WriteFile(filepath.Join(dir, "ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}), 0o644),
		os.WriteFile(filepath.Join(dir, "world.env"), []byte(settings), 0o644),
	)
	if err != nil {
		return err
	}
	go func() { log.Fatal(dns.ActivateAndServe(nil, names, dns.HandlerFunc(resolve))) }()
	return http.Serve(origin, http.HandlerFunc(answer))
}

func resolve(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	switch question := query.Question[0]; {
	case question.Name != dns.Fqdn(host):
		reply.Rcode = dns.RcodeNameError
	case question.Qtype == dns.TypeA:
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.IPv4(127, 0, 0, 1)}}
	}
	_ = w.WriteMsg(reply)
}

func answer(w http.ResponseWriter, r *http.Request) {
	fmt.Println(r.Method, r.URL.EscapedPath())
	fmt.Fprint(w, "juggling")
	if r.URL.Path == "/stream" {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

func selfSigned() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, DNSNames: []string{host},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
