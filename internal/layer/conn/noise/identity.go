// Package noise encrypts and authenticates with the Noise protocol framework: over
// byte streams as libp2p does, and over datagrams with explicit nonces.
package noise

import (
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sys/cpu"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const signaturePrefix = "noise-libp2p-static-key:"

var hasAES = cpu.X86.HasAES && cpu.X86.HasPCLMULQDQ || cpu.ARM64.HasAES && cpu.ARM64.HasPMULL

// An Identity is a node's key, and a Noise static key that it has signed. The
// static key lasts as long as the process.
type Identity struct {
	// Claims, if they are set before the first handshake, are told to peers.
	Claims

	static               *ecdh.PrivateKey
	publicKey, signature []byte
	resetKey             []byte // the same after a restart
	multigram            bool

	spare  atomic.Pointer[ecdh.PrivateKey] // an ephemeral key that nothing has used
	making atomic.Bool
}

// NewIdentity makes a static key for key. Multigram says whether the node would
// choose that muxer.
func NewIdentity(key crypto.PrivKey, multigram bool) (*Identity, error) {
	static, err := newKey25519()
	if err != nil {
		return nil, err
	}
	id := &Identity{static: static, multigram: multigram}
	id.makeSpare()
	id.publicKey, err = crypto.MarshalPublicKey(key.GetPublic())
	if err != nil {
		return nil, err
	}
	id.signature, err = key.Sign(signed(static.PublicKey().Bytes()))
	if err != nil {
		return nil, err
	}
	secret, err := key.Raw()
	if err != nil {
		return nil, err
	}
	id.resetKey, err = hkdf.Key(sha256.New, secret, nil, "missive reset token", sha256.Size)
	return id, err
}

func signed(static []byte) []byte { return slices.Concat([]byte(signaturePrefix), static) }

// payload returns what a handshake message says about us.
func (id *Identity) payload(extensions *pb.NoiseExtensions) []byte {
	extensions.AesGcm, extensions.Multigram = new(hasAES), new(id.multigram)
	if id.Instance != 0 {
		extensions.Instance, extensions.Features = &id.Instance, &id.Features
	}
	payload, _ := proto.Marshal(&pb.NoisePayload{IdentityKey: id.publicKey, IdentitySig: id.signature, Extensions: extensions}) // has no required field
	return payload
}

// Claims are what a dialer needs to know before multiselect's response, whose fields of these
// names they repeat. The first release makes none.
type Claims struct {
	Instance uint64
	Features uint32
}

// ClaimsKey holds the peer's claims, in the context of a connection that Noise has secured.
var ClaimsKey = message.NewKey[Claims]("noise claims")

// A remote is what a handshake has proved about the peer.
type remote struct {
	id         peer.ID
	key        crypto.PubKey
	extensions *pb.NoiseExtensions
}

// verify checks that the identity in payload has signed the peer's static key.
func verify(payload, static []byte) (remote, error) {
	var claims pb.NoisePayload
	if err := proto.Unmarshal(payload, &claims); err != nil {
		return remote{}, fmt.Errorf("%w: noise payload: %w", route.ErrMalformed, err)
	}
	key, err := crypto.UnmarshalPublicKey(claims.GetIdentityKey())
	if err != nil {
		return remote{}, fmt.Errorf("%w: identity key: %w", route.ErrMalformed, err)
	}
	if ok, err := key.Verify(signed(static), claims.GetIdentitySig()); !ok || err != nil {
		return remote{}, errors.New("the peer's identity has not signed its Noise key")
	}
	id, err := peer.IDFromPublicKey(key)
	return remote{id, key, claims.GetExtensions()}, err
}

func (r remote) aes() bool { return hasAES && r.extensions.GetAesGcm() }

// describe records the handshake's result in the connection's context.
func (r remote) describe(conn *route.Conn, security route.Security) {
	route.SecurityKey.Set(conn.Context(), security)
	ClaimsKey.Set(conn.Context(), Claims{r.extensions.GetInstance(), r.extensions.GetFeatures()})
}

func (r remote) security(h *handshake, muxer string) route.Security {
	security := route.Security{Key: r.key, Binding: h.state.ChannelBinding()}
	switch {
	case muxer != wire.Multiselect:
		security.Libp2p, security.Muxer = true, muxer
	case r.extensions.GetMultigram():
		security.Muxer = wire.Multigram
	}
	return security
}
