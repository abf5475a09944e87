// Package keyfile reads and creates the files that hold private keys.
package keyfile

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive/internal/base/keys"
	"github.com/missive/missive/internal/base/pasted"
)

// MaxSize is the most that is read of a file. It is well above the largest RSA key, even as hex in UTF-16.
const MaxSize = 64 << 10

// LoadOrCreate reads a libp2p private key, first creating the file if there is none.
// It never overwrites one.
func LoadOrCreate(path string) (key crypto.PrivKey, created bool, err error) {
	key, err = readKey(path)
	if errors.Is(err, fs.ErrNotExist) {
		key, err = createKey(path)
		created = true
	}
	if err != nil {
		if inner, ok := errors.AsType[*fs.PathError](err); ok {
			err = inner.Err
		}
		if created {
			return nil, false, fmt.Errorf("cannot create key file %s: %w", path, err)
		}
		return nil, false, fmt.Errorf("key file %s: %w", path, err)
	}
	return key, created, nil
}

func createKey(path string) (crypto.PrivKey, error) {
	key, _, err := crypto.GenerateKeyPair(crypto.Ed25519, 0)
	if err != nil {
		return nil, err
	}
	data, err := crypto.MarshalPrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, CreatePrivate(path, data)
}

// CreatePrivate writes a file that only its owner can read. It never overwrites
// one, and removes what it wrote if it fails.
func CreatePrivate(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	err = errors.Join(err, f.Sync(), f.Close())
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func readKey(path string) (crypto.PrivKey, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, fmt.Errorf("over %d bytes, which is too large for a key", MaxSize)
	}
	return parseKey(data)
}

// parseKey takes libp2p's protobuf, or that as base64 or hex text.
func parseKey(data []byte) (crypto.PrivKey, error) {
	decoded, err := io.ReadAll(pasted.NewReader(bytes.NewReader(data)))
	if err != nil {
		return nil, err
	}
	text := strings.Join(strings.Fields(pasted.Trim(string(decoded))), "")
	switch {
	case text == "":
		return nil, errors.New("it is empty; remove it to have a new key made")
	case strings.HasPrefix(text, "-----BEGIN"):
		return nil, errors.New("it holds PEM, not a libp2p protobuf private key")
	}

	// An editor may have ended even a binary file with a newline.
	forms := [][]byte{data, bytes.TrimSuffix(data, []byte("\n")), bytes.TrimSuffix(data, []byte("\r\n"))}
	for _, decode := range []func(string) ([]byte, error){
		hex.DecodeString, base64.RawStdEncoding.DecodeString, base64.RawURLEncoding.DecodeString,
	} {
		if form, err := decode(strings.TrimRight(strings.TrimPrefix(text, "0x"), "=")); err == nil {
			forms = append(forms, form)
		}
	}
	for _, form := range forms {
		if _, err := crypto.UnmarshalPublicKey(form); err == nil {
			return nil, errors.New("it holds a public key, not a private one")
		}
		if key, err := keys.Unmarshal(form); !errors.Is(err, keys.ErrNotAKey) {
			return key, err
		}
	}
	return nil, errors.New("it is not a whole libp2p protobuf private key, in binary, base64 or hex")
}
