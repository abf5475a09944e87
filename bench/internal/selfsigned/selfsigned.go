// Package selfsigned makes TLS configurations for peers that need a certificate.
package selfsigned

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"time"
)

const name = "bench.invalid"

// TLS returns a TLS 1.3 configuration with a fresh certificate. It serves both
// ends: a server presents the certificate, and a client trusts no other.
func TLS(protocols ...string) (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		RootCAs:      roots,
		ServerName:   name,
		NextProtos:   protocols,
		MinVersion:   tls.VersionTLS13,
	}, nil
}
