package noise

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"

	"golang.org/x/crypto/chacha20poly1305"
)

const (
	keySize = 32
	tagSize = 16
)

// A key protects one direction for a while.
type key struct {
	secret [keySize]byte
	aes    bool
	aead   cipher.AEAD
	nonce  [12]byte
}

// newKey cannot fail, for the sizes are fixed.
func newKey(secret [keySize]byte, useAES bool) *key {
	k := &key{secret: secret, aes: useAES}
	if useAES {
		block, _ := aes.NewCipher(k.derive("missive aes-128-gcm", 16))
		k.aead, _ = cipher.NewGCM(block)
	} else {
		k.aead, _ = chacha20poly1305.New(secret[:])
	}
	return k
}

func (k *key) derive(label string, size int) []byte {
	out, _ := hkdf.Expand(sha256.New, k.secret[:], label, size)
	return out
}

// next returns the key that follows k, from which k cannot be worked out.
func (k *key) next() *key { return newKey([keySize]byte(k.derive("missive rekey", keySize)), k.aes) }

// maxForged is the cipher's integrity limit, for all of a connection's keys together (RFC 9001, 6.6).
func (k *key) maxForged() uint64 {
	if k.aes {
		return 1 << 52
	}
	return 1 << 36
}

// seal appends the ciphertext to dst.
func (k *key) seal(dst []byte, counter uint64, plaintext, header []byte) []byte {
	binary.LittleEndian.PutUint64(k.nonce[4:], counter)
	return k.aead.Seal(dst, k.nonce[:], plaintext, header)
}

// open decrypts in place.
func (k *key) open(counter uint64, ciphertext, header []byte) ([]byte, error) {
	binary.LittleEndian.PutUint64(k.nonce[4:], counter)
	return k.aead.Open(ciphertext[:0], k.nonce[:], ciphertext, header)
}
