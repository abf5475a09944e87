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

	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

// Conditions that the root package exports, and describes.
var (
	ErrUnsupported    = errors.New("the peer does not serve the protocol")
	ErrGuarantees     = errors.New("the peer needs other guarantees")
	ErrNoDatagrams    = errors.New("no path to the peer carries datagrams")
	ErrPanicked       = errors.New("the handler panicked")
	ErrExpired        = errors.New("expired, or dropped from a full queue")
	ErrReset          = route.ErrReset
	ErrNoReply        = errors.New("nobody waits for a reply")
	ErrNotAdmitted    = errors.New("the peer does not admit us")
	ErrNoMuxer        = errors.New("no muxer in common")
	ErrInvalidRequest = errors.New("the peer found our request invalid")
	ErrWouldBlock     = errors.New("the call would have to wait")
	ErrNotRun         = errors.New("no handler ran")
)

// ErrTampered ends a connection whose bytes were changed on the way. That need not be the peer's doing.
var ErrTampered = fmt.Errorf("%w: a record failed authentication", route.ErrMalformed)

// MaxText bounds the text of an error that is sent to a peer.
const MaxText = 4 << 10

// Clip returns err's text, cut to at most limit bytes of valid UTF-8.
func Clip(err error, limit int) string { return ClipText(err.Error(), limit) }

// ClipText is Clip for any text.
func ClipText(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// Printable returns a peer's text, quoted if it could do anything to a terminal or a log.
func Printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}

// NotRun returns err, which then also matches ErrNotRun.
func NotRun(err error) error { return notRunError{err} }

type notRunError struct{ error }

func (e notRunError) Unwrap() error { return e.error }

func (notRunError) Is(target error) bool { return target == ErrNotRun }

// MayHaveRun returns an error that matches all that err does, except ErrNotRun.
func MayHaveRun(err error) error {
	if !errors.Is(err, ErrNotRun) {
		return err
	}
	return mayHaveRunError{err}
}

type mayHaveRunError struct{ error }

func (e mayHaveRunError) Is(target error) bool {
	return target != ErrNotRun && errors.Is(e.error, target)
}

func (e mayHaveRunError) As(target any) bool { return errors.As(e.error, target) }

// A KickError is the end of a connection from which the peer has kicked us.
type KickError struct {
	// Reason is the peer's, as it sent it.
	Reason string
}

// Kick returns the error for a reason that a peer has sent.
func Kick(reason string) *KickError { return &KickError{ClipText(reason, wire.MaxReason)} }

func (e *KickError) Error() string { return "kicked by the peer: " + Printable(e.Reason) }

// Unwrap returns route.ErrPeerClosed.
func (*KickError) Unwrap() error { return route.ErrPeerClosed }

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

// NodeIsClosing is the message of a refusal that has no status of its own.
const NodeIsClosing = "the node is closing"

// Unwrap returns the condition for the status, or nil if it has none.
func (e *StatusError) Unwrap() error {
	if e.Status == "ERR_UNKNOWN" && e.Message == NodeIsClosing {
		return route.ErrPeerClosed
	}
	return map[string]error{
		"ERR_I_DONT_LIKE_YOU":    ErrNotAdmitted,
		"ERR_NO_SUPPORTED_MUXER": ErrNoMuxer,
		"ERR_INVALID_REQUEST":    ErrInvalidRequest,
		"ERR_NO_SESSION":         route.ErrPeerClosed,
		"ERR_LIMIT":              route.ErrLimit,
	}[e.Status]
}
