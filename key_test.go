package missive_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"math/big"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive"
)

func TestADamagedKeyIsRefused(t *testing.T) {
	keys := map[string]crypto.PrivKey{}
	keys["secp256k1, zero"], _ = crypto.UnmarshalSecp256k1PrivateKey(make([]byte, 32))
	keys["Ed25519, zero"], _ = crypto.UnmarshalEd25519PrivateKey(make([]byte, 64))
	keys["Ed25519, halves"], _ = crypto.UnmarshalEd25519PrivateKey(numbered(0, 64))
	for name, scalar := range map[string]*big.Int{"zero": new(big.Int), "the order": elliptic.P256().Params().N, "halves": big.NewInt(7)} {
		key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		key.D = scalar //nolint:staticcheck // to damage it
		keys["ECDSA, "+name], _, _ = crypto.ECDSAKeyPairFromKey(key)
	}
	for name, key := range keys {
		t.Run(name, func(t *testing.T) {
			n, err := missive.New(missive.Config{Key: key})
			if err == nil {
				n.Close()
			}
			wantText(t, err, "the key is damaged")
		})
	}
}
