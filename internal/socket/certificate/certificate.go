// Package certificate is libp2p's use of TLS 1.3, over byte streams and in QUIC: each
// end shows a self-signed certificate whose key its identity key has signed.
package certificate

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
)

// noMuxer is the ALPN name that every peer offers last.
const noMuxer = "libp2p"

// Config returns a function that gives the configuration for both roles, which offers
// muxers in that order. The certificate is made on first use.
func Config(key crypto.PrivKey, muxers ...string) func() (*tls.Config, error) {
	return sync.OnceValues(func() (*tls.Config, error) {
		identity, err := libp2ptls.NewIdentity(key, libp2ptls.WithCertTemplate(template()))
		if err != nil {
			return nil, err
		}
		config, _ := identity.ConfigForPeer("")
		config.VerifyPeerCertificate = nil // it works only once; a Check takes its place
		config.NextProtos = append(slices.Clone(muxers), noMuxer)
		config.DynamicRecordSizingDisabled = true
		return config, nil
	})
}

// template is valid whatever either end's clock says. The certificate's key lasts only as
// long as the node, and a peer must refuse one that is out of its dates.
func template() *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{SerialNumber: rand.Text()}, // an issuer must have a name
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Date(4096, time.January, 1, 0, 0, 0, 0, time.UTC),
	}
}
