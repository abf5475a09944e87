// Package keys finds damage in identity keys, which would otherwise show as handshakes
// that every peer refuses, or as a peer id that is not the one that was saved.
package keys

import (
	"bytes"
	"encoding/asn1"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/crypto/pb"
	"google.golang.org/protobuf/proto"
)

// ErrNotAKey means that bytes are not libp2p's protobuf for a private key.
var ErrNotAKey = errors.New("not a libp2p private key")

var (
	errScalar = errors.New("its secret is zero, or out of range")
	errHalves = errors.New("its public and private halves do not match")
)

func damaged(cause error) error { return fmt.Errorf("the key is damaged: %w", cause) }

// Check makes sure that a peer would take key's signature.
func Check(key crypto.PrivKey) error {
	signature, err := key.Sign(nil)
	if err != nil {
		return fmt.Errorf("the key is damaged, or cannot sign: %w", err)
	}
	sent, err := crypto.MarshalPublicKey(key.GetPublic())
	if err != nil {
		return damaged(err)
	}
	public, err := crypto.UnmarshalPublicKey(sent)
	switch {
	case err != nil && key.Type() == pb.KeyType_Secp256k1: // zero gives no point of the curve
		return damaged(errScalar)
	case err != nil:
		return damaged(err)
	}
	if ok, err := public.Verify(nil, signature); !ok || err != nil {
		return damaged(errHalves)
	}
	return nil
}

// Unmarshal is crypto.UnmarshalPrivateKey and Check. It also refuses what the library
// would quietly make another key of.
func Unmarshal(data []byte) (crypto.PrivKey, error) {
	var saved pb.PrivateKey
	if proto.Unmarshal(data, &saved) != nil || crypto.PrivKeyUnmarshallers[saved.GetType()] == nil {
		return nil, ErrNotAKey
	}
	key, err := crypto.UnmarshalPrivateKey(data)
	if err != nil {
		return nil, damaged(err)
	}
	read, err := key.Raw()
	switch {
	case err != nil:
		return nil, damaged(err)
	case key.Type() == pb.KeyType_Secp256k1 && !bytes.Equal(read, saved.GetData()): // it was reduced by the curve's order
		return nil, damaged(errScalar)
	case key.Type() == pb.KeyType_ECDSA && !bytes.HasPrefix(publicPoint(read), publicPoint(saved.GetData())): // it was derived anew
		return nil, damaged(errHalves)
	}
	return key, Check(key)
}

// publicPoint returns the coordinates in an ECPrivateKey (RFC 5915): both, X alone, or none.
func publicPoint(der []byte) []byte {
	var key struct {
		Version int
		Secret  []byte
		Curve   asn1.ObjectIdentifier `asn1:"optional,explicit,tag:0"`
		Public  asn1.BitString        `asn1:"optional,explicit,tag:1"`
	}
	if _, err := asn1.Unmarshal(der, &key); err != nil || len(key.Public.Bytes) == 0 {
		return nil
	}
	return key.Public.Bytes[1:]
}
