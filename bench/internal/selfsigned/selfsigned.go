// Package selfsigned makes TLS configurations for peers that need a certificate.
package selfsigned

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"time"
)

const name = "bench.invalid"

// TLS returns a TLS 1.3 configuration that serves both ends: a server presents the
// certificate, and a client trusts no other. The certificate is always the same, so that the
// ends can be two processes; its key is therefore no secret.
func TLS(protocols ...string) (*tls.Config, error) {
	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{name}, NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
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
