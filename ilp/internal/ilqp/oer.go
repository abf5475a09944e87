package ilqp

// The packets of 2017 are in OER. Each is a type, a length and a body, and the body ends
// in a zero byte that leaves room for extensions. Readers skip what follows the fields
// that they know, and allocate nothing on the word of a length or a count.

import (
	"encoding/base64"
	"encoding/binary"
	"math"
	"math/big"
	"strings"
	"time"

	"golang.org/x/crypto/cryptobyte"
)

// A Kind is a packet's type. A response has the number after its request's.
type Kind uint8

// The requests for a quote.
const (
	Liquidity     Kind = 2
	BySource      Kind = 4
	ByDestination Kind = 6
)

const (
	paymentPacket Kind = 1
	errorPacket   Kind = 8

	generalizedTime = "20060102150405.000Z"
	// MaxHold is the longest duration that a packet can state.
	MaxHold = math.MaxUint32 * time.Millisecond
)

// IsReply reports whether a packet in base64 is a response or an error, of ILQP or of the
// later protocols. Those are never answered.
func IsReply(packet string) bool {
	const fulfillment, rejection, fulfillV4, rejectV4 = 9, 11, 13, 14
	raw, _ := DecodeBase64(packet) // a damaged reply is a reply still
	if len(raw) == 0 {
		return false
	}
	switch Kind(raw[0]) {
	case Liquidity + 1, BySource + 1, ByDestination + 1, errorPacket, fulfillment, rejection, fulfillV4, rejectV4:
		return true
	default:
		return false
	}
}

// DecodeBase64 reads either alphabet, padded or not, as the JavaScript clients do.
func DecodeBase64(text string) ([]byte, error) {
	return base64.RawURLEncoding.DecodeString(strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(text))
}

// openPacket returns the type and the body of a packet in base64.
func openPacket(text string) (kind Kind, body cryptobyte.String, ok bool) {
	raw, err := DecodeBase64(text)
	packet := cryptobyte.String(raw)
	ok = err == nil && packet.ReadUint8((*uint8)(&kind)) && readPrefixed(&packet, &body)
	return kind, body, ok
}

// sealPacket returns a packet in base64.
func sealPacket(kind Kind, fields []byte) string {
	return base64.StdEncoding.EncodeToString(appendPrefixed([]byte{byte(kind)}, append(fields, 0)))
}

// readPrefixed reads bytes behind a length: one byte below 128, or 0x80+n and n bytes.
func readPrefixed(from, into *cryptobyte.String) bool {
	switch {
	case from.Empty():
		return false
	case (*from)[0] < 0x80:
		return from.ReadUint8LengthPrefixed(into)
	case (*from)[0] == 0x81:
		return from.Skip(1) && from.ReadUint8LengthPrefixed(into)
	default: // a memo or a message is too small for more than two bytes of length
		return (*from)[0] == 0x82 && from.Skip(1) && from.ReadUint16LengthPrefixed(into)
	}
}

func appendPrefixed[T ~string | ~[]byte](to []byte, value T) []byte {
	length := bigEndian(len(value))
	if len(value) >= 0x80 {
		to = append(to, 0x80+byte(len(length))) //nolint:gosec // at most 8
	}
	return append(append(to, length...), value...)
}

func readText[T ~string](from *cryptobyte.String, into *T) bool {
	var text cryptobyte.String
	ok := readPrefixed(from, &text)
	*into = T(text)
	return ok
}

// readCount reads how many items follow, and refuses more than there is room for.
func readCount(from *cryptobyte.String, itemSize int, into *int) bool {
	var digits cryptobyte.String
	if !readPrefixed(from, &digits) || digits.Empty() {
		return false
	}
	count := new(big.Int).SetBytes(digits)
	*into = int(count.Int64())
	return count.Cmp(big.NewInt(int64(len(*from)/itemSize))) <= 0
}

func appendCount(to []byte, count int) []byte { return appendPrefixed(to, bigEndian(count)) }

// bigEndian returns n in as few bytes as hold it, and at least one.
func bigEndian(n int) []byte {
	if n == 0 {
		return []byte{0}
	}
	return big.NewInt(int64(n)).Bytes()
}

func readHold(from *cryptobyte.String, into *time.Duration) bool {
	var millis uint32
	ok := from.ReadUint32(&millis)
	*into = time.Duration(millis) * time.Millisecond
	return ok
}

func appendHold(to []byte, hold time.Duration) []byte {
	return binary.BigEndian.AppendUint32(to, uint32(hold.Milliseconds())) //nolint:gosec // at most MaxHold
}

func readTime(from *cryptobyte.String, into *time.Time) bool {
	var text string
	if !readText(from, &text) {
		return false
	}
	t, err := time.Parse(generalizedTime, text)
	*into = t
	return err == nil
}

func appendTime(to []byte, t time.Time) []byte {
	return appendPrefixed(to, t.UTC().Format(generalizedTime))
}
