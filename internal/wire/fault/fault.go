// Package fault holds the errors by which a peer refuses or ends something, however its
// connection carries them. The root package exports those that callers match.
package fault

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/route"
)

// Conditions that the root package exports, and describes.
var (
	ErrUnsupported    = errors.New("the peer does not serve the protocol")
	ErrGuarantees     = errors.New("the peer needs other guarantees")
	ErrNoDatagrams    = errors.New("no path to the peer carries datagrams")
	ErrPanicked       = errors.New("the handler panicked")
	ErrExpired        = errors.New("expired, or dropped from a full queue")
	ErrReset          = errors.New("the stream was reset")
	ErrNoReply        = errors.New("nobody waits for a reply")
	ErrNotAdmitted    = errors.New("the peer does not admit us")
	ErrNoMuxer        = errors.New("no muxer in common")
	ErrInvalidRequest = errors.New("the peer found our request invalid")
)

// ErrTampered ends a connection whose bytes were changed on the way. That need not be the peer's doing.
var ErrTampered = fmt.Errorf("%w: a record failed authentication", route.ErrMalformed)

// MaxText bounds the text of an error that is sent to a peer.
const MaxText = 4 << 10

// Clip returns err's text, cut to at most limit bytes of valid UTF-8.
func Clip(err error, limit int) string {
	text := err.Error()
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// Printable returns a peer's text, quoted if it could do anything to a terminal or a log.
func Printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}

// A RemoteError is the error that the peer's handler returned.
type RemoteError struct {
	// Message is the error's text, as the peer sent it.
	Message string
}

func (e *RemoteError) Error() string { return "the peer's handler failed: " + Printable(e.Message) }

// A DeliveryError names messages that may not have reached a peer.
type DeliveryError struct {
	Peer     peer.ID
	Protocol string
	Err      error
}

func (e *DeliveryError) Error() string {
	return fmt.Sprintf("messages to %s on %s may not have arrived: %v", e.Peer, e.Protocol, e.Err)
}

func (e *DeliveryError) Unwrap() error { return e.Err }

// A StatusError is a peer's refusal of a connection.
type StatusError struct {
	// Status is multiselect 2's name for the refusal, such as ERR_I_DONT_LIKE_YOU.
	Status string
	// Message is the peer's explanation.
	Message string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the peer refused the connection: %s: %s", e.Status, Printable(e.Message))
}

// Unwrap returns the condition for the status, or nil for ERR_UNKNOWN.
func (e *StatusError) Unwrap() error {
	return map[string]error{
		"ERR_I_DONT_LIKE_YOU":    ErrNotAdmitted,
		"ERR_NO_SUPPORTED_MUXER": ErrNoMuxer,
		"ERR_INVALID_REQUEST":    ErrInvalidRequest,
		"ERR_NO_SESSION":         route.ErrPeerClosed,
		"ERR_LIMIT":              route.ErrLimit,
	}[e.Status]
}
