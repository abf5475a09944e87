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
	// Instance, if it is set before the first handshake, is told to peers.
	Instance uint64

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
		extensions.Instance = &id.Instance
	}
	payload, _ := proto.Marshal(&pb.NoisePayload{IdentityKey: id.publicKey, IdentitySig: id.signature, Extensions: extensions}) // has no required field
	return payload
}

// InstanceKey holds the peer's Identity.Instance, in the connection's context, if it has told that.
var InstanceKey = message.NewKey[uint64]("instance")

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
	if instance := r.extensions.GetInstance(); instance != 0 {
		InstanceKey.Set(conn.Context(), instance)
	}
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
