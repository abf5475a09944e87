package webtransport

// A browser accepts a certificate by its hash only if it is valid for two weeks at most. So a node
// has a series of them, and an address names the one in use and the next.

import (
	"crypto/elliptic"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"math/big"
	"slices"
	"sync/atomic"
	"time"

	"filippo.io/keygen"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	validity = 14 * 24 * time.Hour
	// clockSkew is how long a certificate is valid before and after its use.
	clockSkew = time.Hour
	usePeriod = validity - 2*clockSkew
)

// A certHash is a certificate's multihash.
type certHash string

func hashOf(der []byte) certHash {
	const sha256Prefix = "\x12\x20"
	sum := sha256.Sum256(der)
	return sha256Prefix + certHash(sum[:])
}

func (h certHash) multiaddr() ma.Multiaddr {
	component := slices.Concat(ma.CodeToVarint(ma.P_CERTHASH), ma.CodeToVarint(len(h)), []byte(h))
	return ma.Cast(component)
}

// A period is the time in which one certificate is served.
type period struct {
	start, end              time.Time
	certificate             *tls.Certificate
	previous, current, next certHash
}

// A schedule gives the same certificate for the same key and time, in any run of any release.
type schedule struct {
	secret []byte
	epoch  time.Time // differs from key to key, so that nodes do not all change at once
	latest atomic.Pointer[period]
}

func newSchedule(secret []byte) *schedule {
	s := &schedule{secret: secret}
	offset := binary.BigEndian.Uint64(s.derive("offset", 8)) % uint64(usePeriod/time.Second)
	s.epoch = time.Unix(int64(offset), 0)
	return s
}

func (s *schedule) derive(label string, size int) []byte {
	return must(hkdf.Key(sha256.New, s.secret, nil, "missive webtransport "+label, size))
}

func (s *schedule) at(now time.Time) *period {
	start := s.epoch.Add(now.Sub(s.epoch).Truncate(usePeriod))
	if p := s.latest.Load(); p != nil && p.start.Equal(start) {
		return p
	}
	p := &period{start: start, end: start.Add(usePeriod), certificate: s.certificateFrom(start)}
	p.previous = hashOf(s.certificateFrom(start.Add(-usePeriod)).Certificate[0])
	p.current = hashOf(p.certificate.Certificate[0])
	p.next = hashOf(s.certificateFrom(p.end).Certificate[0])
	s.latest.Store(p)
	return p
}

func (s *schedule) certificateFrom(start time.Time) *tls.Certificate {
	key := must(keygen.ECDSA(elliptic.P256(), s.derive(fmt.Sprint("certificate ", start.Unix()), 32)))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		NotBefore:    start.Add(-clockSkew),
		NotAfter:     start.Add(usePeriod + clockSkew),
		KeyUsage:     x509.KeyUsageDigitalSignature,
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	// With no source of randomness, the signature is RFC 6979's.
	der := must(x509.CreateCertificate(nil, template, template, key.Public(), key))
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// must is for calls that fail only for a wrong size or template.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// checkCertificate judges a listener's certificate as a browser does.
func checkCertificate(leaf *x509.Certificate, dialled []certHash) error {
	switch now, hash := time.Now(), hashOf(leaf.Raw); {
	case !slices.Contains(dialled, hash):
		return fmt.Errorf("%w: the peer has %v, so the address is another's, or has run out", ErrCertificateHash, hash.multiaddr())
	case leaf.NotAfter.Sub(leaf.NotBefore) > validity:
		return fmt.Errorf("the peer's certificate is valid for over two weeks, until %v", leaf.NotAfter)
	case now.Before(leaf.NotBefore) || now.After(leaf.NotAfter):
		return fmt.Errorf("the peer's certificate is valid from %v to %v, so its clock or ours is wrong", leaf.NotBefore, leaf.NotAfter)
	}
	return nil
}
