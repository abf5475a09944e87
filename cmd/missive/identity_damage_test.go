package main

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/crypto/pb"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
)

const secp256k1Order = "fffffffffffffffffffffffffffffffebaaedce6af48a03bbfd25e8cd0364141"

func keyFile(t *testing.T, kind pb.KeyType, data []byte) string {
	return clitest.TempFile(t, string(clitest.Must(proto.Marshal(&pb.PrivateKey{Type: &kind, Data: data}))))
}

func TestDamagedKeysOfEveryType(t *testing.T) {
	// altered returns a fresh key, with the bytes from an offset replaced, or else one flipped.
	altered := func(kind pb.KeyType, at int, with []byte) string {
		key, _, _ := crypto.GenerateKeyPair(int(kind), 2048)
		raw := clitest.Must(key.Raw())
		raw[at] ^= 1
		copy(raw[at:], with)
		return keyFile(t, kind, raw)
	}
	const ecdsaScalar = 7 // its offset in the DER
	zeros, ones := make([]byte, 32), bytes.Repeat([]byte{0xff}, 32)
	for name, path := range map[string]string{
		"secp256k1, zero":           keyFile(t, pb.KeyType_Secp256k1, zeros),
		"secp256k1, the order":      keyFile(t, pb.KeyType_Secp256k1, clitest.Must(hex.DecodeString(secp256k1Order))),
		"secp256k1, over the order": keyFile(t, pb.KeyType_Secp256k1, ones),
		"Ed25519, zero":             keyFile(t, pb.KeyType_Ed25519, make([]byte, 64)),
		"Ed25519, public half":      altered(pb.KeyType_Ed25519, 40, nil),
		"ECDSA, zero":               altered(pb.KeyType_ECDSA, ecdsaScalar, zeros),
		"ECDSA, over the order":     altered(pb.KeyType_ECDSA, ecdsaScalar, ones),
		"ECDSA, another scalar":     altered(pb.KeyType_ECDSA, ecdsaScalar+10, nil),
		"RSA, modulus":              altered(pb.KeyType_RSA, 100, nil),
	} {
		t.Run(name, func(t *testing.T) {
			clitest.Execute(t, "", "id", "--key", path).Exits(cli.ExitFailure, path, "damaged")
		})
	}
	for _, scalar := range []string{strings.Repeat("0", 63) + "1", secp256k1Order[:63] + "0"} { // the least and the greatest
		clitest.Execute(t, "", "id", "--key", keyFile(t, pb.KeyType_Secp256k1, clitest.Must(hex.DecodeString(scalar)))).Exits(0)
	}
}
