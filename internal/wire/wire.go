// Package wire holds the names and sizes that peers agree on. Its folders hold the schemas
// and codecs that more than one part of the stack uses.
package wire

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Protocol ids.
const (
	Multiselect = "/multiselect/2.0.0"
	Multigram   = "/multigram/1.0.0"
	Yamux       = "/yamux/1.0.0"
	Mplex       = "/mplex/6.7.0"
	QUIC        = "/quic-v1" // as a muxer: the transport's own streams

	Noise = "/noise"
	TLS   = "/tls/1.0.0"

	Identify     = "/ipfs/id/1.0.0"
	IdentifyPush = "/ipfs/id/push/1.0.0"
	Ping         = "/ipfs/ping/1.0.0"
	Perf         = "/perf/1.0.0"
	RelayHop     = "/libp2p/circuit/relay/0.2.0/hop"
	RelayStop    = "/libp2p/circuit/relay/0.2.0/stop"
	Punch        = "/libp2p/dcutr"
)

// Sizes, in bytes.
const (
	// MaxMessage and MaxUnreliable are the largest messages that a user may send.
	MaxMessage    = 16 << 20
	MaxUnreliable = 64 << 10
	// Envelope is the most that may be added to a message on its way to the pack layer.
	Envelope = 4 << 10
	// MaxRecordHeader is the session's own part of the envelope.
	MaxRecordHeader = 32
	// MaxToken is the longest token that a dialer may present, and MaxReason the longest reason for a kick.
	MaxToken  = 4 << 10
	MaxReason = 256
)

// MaxUnreliableWait is how long an unreliable message that has no lifetime may wait to leave.
const MaxUnreliableWait = time.Second

// MaxProtocol is the length of the longest protocol name.
const MaxProtocol = 255

// CheckProtocol says why name cannot be a protocol's.
func CheckProtocol(name string) error {
	if name == "" || !isText(name, MaxProtocol) {
		return fmt.Errorf("protocol %.64q: a name is 1 to %d bytes of text, with no control characters", name, MaxProtocol)
	}
	return nil
}

// CheckToken says why a dialer cannot present token. The error does not reveal it.
func CheckToken(token string) error {
	if !isText(token, MaxToken) {
		return fmt.Errorf("a token is at most %d bytes of text, with no line break or other control character", MaxToken)
	}
	return nil
}

func isText(s string, limit int) bool {
	return len(s) <= limit && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}
