package certificate

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"

	"github.com/missive/missive/internal/base/keys"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

// ErrRefused is for a peer that says no more than that our certificate is bad. Dates are
// all that honest ends can disagree on.
var ErrRefused = errors.New("our certificate was refused, most likely because a clock is wrong")

// A Check judges the peer's certificate in one handshake.
type Check struct {
	// Want, if set, is who must show it.
	Want peer.ID

	id  peer.ID
	key crypto.PubKey
	err error
}

// During returns a copy of config that checks as soon as the certificate comes. A dialer
// has then not shown its own, so the wrong listener does not learn who called.
func (c *Check) During(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.VerifyConnection = c.verify
	return config
}

// Err returns why the certificate was refused, or nil.
func (c *Check) Err() error { return c.err }

// Peer says who is at the other end of a finished handshake, and checks the certificate
// if that is yet to be done. Until it has returned, the other end may be anybody.
func (c *Check) Peer(state tls.ConnectionState) (peer.ID, route.Security, error) {
	if c.id == "" {
		if err := c.verify(state); err != nil {
			return "", route.Security{}, err
		}
	}
	binding, err := state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32) // RFC 9266
	if err != nil {
		return "", route.Security{}, err
	}
	security := route.Security{Key: c.key, Binding: binding, Libp2p: state.NegotiatedProtocol != wire.Multiselect}
	if security.Libp2p && state.NegotiatedProtocol != noMuxer {
		security.Muxer = state.NegotiatedProtocol
	}
	return c.id, security, nil
}

func (c *Check) verify(state tls.ConnectionState) error {
	c.id, c.key, c.err = c.identify(state.PeerCertificates)
	return c.err
}

func (c *Check) identify(shared []*x509.Certificate) (peer.ID, crypto.PubKey, error) {
	var chain []*x509.Certificate
	for _, cert := range shared {
		if err := checkDates(cert); err != nil {
			return "", nil, err
		}
		own := *cert // the library edits it, and crypto/tls shares it between connections
		own.UnhandledCriticalExtensions = slices.Clone(cert.UnhandledCriticalExtensions)
		chain = append(chain, &own)
	}
	key, err := libp2ptls.PubKeyFromCertChain(chain)
	if err != nil {
		return "", nil, err
	}
	id, err := peer.IDFromPublicKey(key)
	if err != nil {
		return "", nil, err
	}
	if c.Want != "" && id != c.Want {
		return "", nil, fmt.Errorf("%w: %w", route.ErrWrongPeer, keys.MismatchError{Dialled: c.Want, Reached: id})
	}
	return id, key, nil
}

// checkDates is what libp2p's specification demands. The library does it too, but does
// not say what is likely to be wrong.
func checkDates(cert *x509.Certificate) error {
	now := time.Now()
	if !now.Before(cert.NotBefore) && !now.After(cert.NotAfter) {
		return nil
	}
	format := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	return fmt.Errorf("a clock is wrong, or the certificate is out of date: it is valid from %s to %s, and was checked at %s",
		format(cert.NotBefore), format(cert.NotAfter), format(now))
}
