// Package certificate is libp2p's use of TLS 1.3, over byte streams and in QUIC: each
// end shows a self-signed certificate that its identity key vouches for.
package certificate

import (
	"crypto/tls"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"

	"github.com/missive/missive/internal/prop"
)

// noMuxer is the ALPN name that every peer offers last.
const noMuxer = "libp2p"

// Config returns a function that gives the configuration for both roles, which offers
// muxers in that order. The certificate is made on first use.
func Config(key crypto.PrivKey, muxers ...string) func() (*tls.Config, error) {
	return sync.OnceValues(func() (*tls.Config, error) {
		identity, err := libp2ptls.NewIdentity(key)
		if err != nil {
			return nil, err
		}
		config, _ := identity.ConfigForPeer("")
		config.VerifyPeerCertificate = nil // it works only once; Peer does the checking
		config.NextProtos = append(slices.Clone(muxers), noMuxer)
		config.DynamicRecordSizingDisabled = true
		return config, nil
	})
}

// Peer checks the certificate of a finished handshake, and says who showed it. Until
// it has, the other end may be anybody.
func Peer(state tls.ConnectionState) (peer.ID, prop.Security, error) {
	chain := slices.Clone(state.PeerCertificates)
	for i, cert := range chain { // the check edits a certificate, which crypto/tls shares between connections
		own := *cert
		own.UnhandledCriticalExtensions = slices.Clone(cert.UnhandledCriticalExtensions)
		chain[i] = &own
	}
	key, err := libp2ptls.PubKeyFromCertChain(chain)
	if err != nil {
		return "", prop.Security{}, err
	}
	security := prop.Security{Key: key}
	if security.Binding, err = state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32); err != nil { // RFC 9266
		return "", prop.Security{}, err
	}
	if state.NegotiatedProtocol != noMuxer {
		security.Muxer = state.NegotiatedProtocol
	}
	id, err := peer.IDFromPublicKey(key)
	return id, security, err
}
