package noise

// Key exchanges are most of what a handshake costs. Two of each end's four can be done
// off the critical path: making the ephemeral key beforehand, and the exchange between our static
// key and the peer's first key, on another core.

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"io"

	"github.com/flynn/noise"
)

// keyPairs is Curve25519 for one handshake. It keeps its keys parsed, which halves
// the cost of each exchange, and it has one ephemeral key however often it is asked.
type keyPairs struct {
	id        *Identity
	ephemeral *ecdh.PrivateKey
	started   bool
	// ahead yields the exchange between our static key and aheadWith, once.
	ahead     chan exchange
	aheadWith []byte
}

type exchange struct {
	secret []byte
	err    error
}

func newKey25519() (*ecdh.PrivateKey, error) { return ecdh.X25519().GenerateKey(rand.Reader) }

func newKeyPairs(id *Identity) (k *keyPairs, err error) {
	k = &keyPairs{id: id}
	k.ephemeral = id.spare.Swap(nil)
	if k.ephemeral == nil {
		k.ephemeral, err = newKey25519()
	}
	return k, err
}

// makeSpare leaves an ephemeral key for the next handshake, which makes its own if this fails.
func (id *Identity) makeSpare() {
	if id.spare.Load() != nil {
		return
	}
	alreadyMaking := id.making.Swap(true)
	if !alreadyMaking {
		key, _ := newKey25519()
		id.spare.Store(key)
		id.making.Store(false)
	}
}

func pair(key *ecdh.PrivateKey) noise.DHKey {
	return noise.DHKey{Private: key.Bytes(), Public: key.PublicKey().Bytes()}
}

func (k *keyPairs) GenerateKeypair(io.Reader) (noise.DHKey, error) { return pair(k.ephemeral), nil }

func (k *keyPairs) DH(private, public []byte) ([]byte, error) {
	theirs, err := ecdh.X25519().NewPublicKey(public)
	if err != nil {
		return nil, err
	}
	first := !k.started
	k.started = true
	switch {
	case bytes.Equal(private, k.ephemeral.Bytes()):
		if first { // in every pattern, our static key meets the same key later
			k.startAhead(theirs)
		}
		return k.ephemeral.ECDH(theirs)
	case k.ahead != nil && bytes.Equal(public, k.aheadWith):
		done := <-k.ahead
		k.ahead = nil
		return done.secret, done.err
	}
	return k.id.static.ECDH(theirs)
}

func (k *keyPairs) startAhead(theirs *ecdh.PublicKey) {
	ahead := make(chan exchange, 1)
	k.ahead, k.aheadWith = ahead, theirs.Bytes()
	go func() {
		secret, err := k.id.static.ECDH(theirs)
		ahead <- exchange{secret, err}
		k.id.makeSpare()
	}()
}

func (*keyPairs) DHLen() int { return keySize }

func (*keyPairs) DHName() string { return "25519" }
