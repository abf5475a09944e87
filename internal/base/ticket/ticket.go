// Package ticket writes a peer and its best addresses as one short word, and reads that back.
//
// A ticket is "mv1", its own length in two digits of base 58, and then in base 58 the bytes of
// binary.go and the first three of their SHA-256. The length tells a cut ticket from a mistyped one.
package ticket

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/mr-tron/base58"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	// usualLength is the most characters that a ticket has, apart from one WebTransport address's hashes.
	usualLength = 160
	// MaxLength is the most with those.
	MaxLength = 250
	// SecretSize is 96 bits, which leaves room for a relay and is still far beyond guessing.
	SecretSize = 12

	family, version = "mv", "1"
	digits          = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
	headLength      = len(family) + len(version) + 2
	checksumSize    = 3
	// maxBytes is what fits between the head and the checksum: a digit holds 5.857 bits.
	maxBytes = (usualLength-headLength)*5857/8000 - checksumSize
)

var (
	errCut      = errors.New("the ticket is cut short")
	errMistyped = errors.New("the ticket is mistyped")
)

// A Ticket is a peer, where to find it, and perhaps a secret to show it.
type Ticket struct {
	Peer   peer.ID
	Addrs  []ma.Multiaddr // without the final /p2p/ID
	Secret []byte         // nil, or SecretSize bytes
}

// Format returns the ticket's text, with one relay and as many of the best addresses as fit.
func (t Ticket) Format() (string, error) {
	if len(t.Secret) != 0 && len(t.Secret) != SecretSize {
		return "", fmt.Errorf("a ticket's secret has %d bytes, not %d", SecretSize, len(t.Secret))
	}
	c, err := choose(t)
	if err != nil {
		return "", err
	}
	return toText(c.encode()), nil
}

func toText(data []byte) string {
	body := base58.Encode(slices.Concat(data, checksum(data)))
	length := headLength + len(body)
	return fmt.Sprintf("%s%s%c%c%s", family, version, digits[length/len(digits)], digits[length%len(digits)], body)
}

func checksum(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:checksumSize]
}

// Parse reads a ticket as it is pasted: with spaces, quotes or line breaks anywhere.
func Parse(text string) (Ticket, error) {
	if !Is(text) {
		return Ticket{}, fmt.Errorf("not a ticket: one begins with %q", family+version)
	}
	data, err := fromText(clean(text))
	if err != nil {
		return Ticket{}, err
	}
	t, err := decode(data)
	if err != nil {
		return Ticket{}, fmt.Errorf("the ticket is malformed: %w", err)
	}
	return t, nil
}

// statedLength reads the head of a clean text that has one.
func statedLength(text string) int {
	return strings.IndexByte(digits, text[headLength-2])*len(digits) + strings.IndexByte(digits, text[headLength-1])
}

func fromText(text string) ([]byte, error) {
	rest, ok := strings.CutPrefix(text[len(family):], version)
	if !ok {
		return nil, fmt.Errorf("%w, or from a later version of Missive", errMistyped)
	}
	for i, r := range rest {
		if !strings.ContainsRune(digits, r) {
			return nil, fmt.Errorf("%w: character %d is %q, which no ticket has", errMistyped, len(text)-len(rest)+i+1, r)
		}
	}
	if len(text) < headLength {
		return nil, errCut
	}
	length := statedLength(text)
	if length > MaxLength {
		return nil, errMistyped
	}
	if len(text) > MaxLength {
		return nil, fmt.Errorf("%w: it has %d characters, and should have %d", errMistyped, len(text), length)
	}
	data, _ := base58.Decode(rest[2:]) // fails only if that is empty
	end := max(0, len(data)-checksumSize)
	sound := bytes.Equal(data[end:], checksum(data[:end]))
	switch {
	case sound && len(text) == length:
		return data[:end], nil
	case sound || len(text) == length:
		return nil, fmt.Errorf("%w: its checksum is wrong", errMistyped)
	case len(text) < length:
		return nil, fmt.Errorf("%w: it has %d of its %d characters", errCut, len(text), length)
	}
	return nil, fmt.Errorf("%w: it has %d characters, and should have %d", errMistyped, len(text), length)
}
