package mesh

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A Secret admits those who hold it to a mesh. It is 32 random bytes, and cannot be a
// password, which a peer could guess at from one proof. The zero Secret is none.
type Secret struct {
	// A function, so that nothing which prints a struct's fields can show the bytes.
	key func() []byte
}

const secretSize = 32

// NewSecret returns a random secret.
func NewSecret() Secret {
	key := make([]byte, secretSize)
	rand.Read(key)
	return Secret{func() []byte { return key }}
}

// ParseSecret reads what [Secret.Text] returns. Space, quotes and a byte order mark
// around it are ignored.
func ParseSecret(text string) (Secret, error) {
	key, err := hex.DecodeString(strings.Trim(text, " \t\r\n\"'\ufeff"))
	if err != nil || len(key) != secretSize {
		return Secret{}, fmt.Errorf("a mesh secret is %d hexadecimal digits, generated at random", 2*secretSize)
	}
	return Secret{func() []byte { return key }}, nil
}

// Text returns the secret in hexadecimal, to be kept where only members can read it.
func (s Secret) Text() string {
	if s.key == nil {
		return ""
	}
	return hex.EncodeToString(s.key())
}

// prove returns the proof that prover holds the secret. It is valid only on the connection
// with that binding.
func (s Secret) prove(protocol string, prover peer.ID, binding []byte) ([]byte, error) {
	if s.key == nil {
		return nil, nil
	}
	if len(binding) == 0 {
		return nil, errors.New("the connection has no channel binding, which proving a secret needs")
	}
	mac := hmac.New(sha256.New, s.key())
	fmt.Fprintf(mac, "%s\x00%s\x00%s", protocol, []byte(prover), binding)
	return mac.Sum(nil), nil
}
