// Package session says what a connection to a peer offers a node, whichever
// protocols it speaks, and holds what every kind of session shares.
package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/work"
	"github.com/missive/missive/internal/layer/bond"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Waivable is the guarantees that a sender may give up, and Default is what it
// gets if it gives up none.
const (
	Waivable = message.Reliable | message.Ordered | message.FlowControl | message.CongestionControl
	Default  = Waivable | message.Encrypted
)

// ErrGone means that a channel or session takes no more work. Nothing was sent, and
// another may do.
var ErrGone = errors.New("the connection has ended")

// With these a stream's handler says that it has passed the stream to nobody.
var (
	ErrListenerClosed = errors.New("the listener is closed")
	ErrBacklogFull    = fmt.Errorf("%w: too many streams wait to be accepted", route.ErrLimit)
)

// Terms are a message's options. Messages to one peer, with one protocol and the
// same terms, share a channel.
type Terms struct {
	Require, Prefer      message.Props
	Priority             int8
	ReplaySafe, Expiring bool
	// Datagrams refuses a message while the path in use is a byte stream.
	Datagrams bool
	// Latest has each message replace any that still waits.
	Latest bool
}

// A Key names a channel to a peer.
type Key struct {
	Protocol string
	Terms
}

// MaxSize returns the size of the largest message.
func (t *Terms) MaxSize() int {
	if t.Require.Has(message.Reliable) {
		return wire.MaxMessage
	}
	return wire.MaxUnreliable
}

// A Session is a conversation with a peer: on one connection, unless it is a [Mobile]. It is safe for concurrent use. Whatever
// starts new work returns ErrGone once the session has ended or is retiring.
type Session interface {
	// Identity never blocks, and may be called under any lock.
	Identity() Identity
	// Sender returns the channel for key, which it opens if there is none.
	Sender(ctx context.Context, key Key) (Sender, error)
	// Private opens a channel that nobody else sends on.
	Private(ctx context.Context, key Key) (Sender, error)
	OpenStream(ctx context.Context, offer Offer, terms Terms) (Stream, error)
	// Flush waits until everything accepted so far has arrived or is lost. What was lost
	// goes to Host.Doubt. If ctx ends first, it returns what it was still waiting for.
	Flush(ctx context.Context) error
	// Route returns the chain that messages on these terms take, lowest first, and
	// what it really provides.
	Route(terms Terms) ([]route.Step, message.Props, error)
	Stats() Stats
	// HandlersChanged says that the node's protocols or addresses are different.
	HandlersChanged()
	// Probe ends the session unless the peer answers soon.
	Probe()
	// Retire closes the session once the work under way on it is done.
	Retire()
	// Shutdown refuses new work, waits until ctx ends for messages to arrive and
	// handlers to return, and closes. It reports received messages that went unhandled.
	Shutdown(ctx context.Context) error
	// AwaitFinished waits until the session has ended, and the last of its messages has been handled.
	AwaitFinished(ctx context.Context) error
	// Kick ends the session and cancels its handlers, without waiting. It tells the peer why, if it can.
	Kick(reason string)
	// CloseWithCode is Kick with one of libp2p's error codes in place of a reason. See fault.CloseCode.
	CloseWithCode(code uint32)
}

// A Versioned is a session with a Missive node.
type Versioned interface {
	// IsFirstRelease reports whether the peer lacks what came after that. It may wait for the peer's response.
	IsFirstRelease(ctx context.Context) (bool, error)
}

// Identity tells a session from others.
type Identity struct {
	Peer          peer.ID
	Key           crypto.PubKey
	Binding       []byte       // see route.Security
	Local, Remote ma.Multiaddr // of the path in use, when it was taken into use
	// Detached is set while the session has no path. Local and Remote are then those of the last.
	Detached bool
	Outbound bool // we began the session
	// Libp2p is set if the peer is not a Missive node, and speaks only libp2p's streams.
	Libp2p bool
	// Instance differs between runs of the peer's node. It is 0 if unknown.
	Instance uint64
	// Limit is set if the path goes through a relay that has one.
	Limit *RelayLimit
	// Token is what the peer presented, if it began the session.
	Token string
}

// A RelayLimit is what ends a circuit: its age, or its bytes in one direction. Zero is no limit.
type RelayLimit struct {
	Duration time.Duration
	Bytes    uint64
}

// RelayLimitKey is on the context of a circuit that has a limit.
var RelayLimitKey = message.NewKey[*RelayLimit]("relay limit")

// Stats is a snapshot of a session.
type Stats struct {
	route.PathStats
	Remote   ma.Multiaddr
	Steps    []route.Step
	Provided message.Props
	MTU      int
	Queued   int // bytes that wait to be sent or acknowledged
	Drops    map[string]uint64
	// Paths is nil unless the session is a Mobile.
	Paths []bond.Info
}

// PerMessage is the options that may differ between the messages of one channel.
type PerMessage struct {
	// Lifetime is how long the message is worth sending, or zero for ever.
	Lifetime time.Duration
	// Timeout is how long a request's caller waits, or zero for ever. The session sets it.
	Timeout time.Duration
	// Values are the sender's typed keys, for its layers and its transport.
	Values message.Values
}

// A Sender is the sending end of a channel. Sizes have been checked.
type Sender interface {
	Send(ctx context.Context, data []byte, opts PerMessage) error
	Request(ctx context.Context, data []byte, opts PerMessage) ([]byte, error)
	// Flush waits until what was accepted so far has arrived or is lost. It returns a
	// *DeliveryError if some is in doubt or ctx ends.
	Flush(ctx context.Context) error
	// Err says why a private channel takes no more, or is nil.
	Err() error
	// Close ends a private channel once what was sent has arrived.
	Close()
}

// A Stream is a byte stream to a peer. See missive.Stream.
type Stream interface {
	net.Conn
	CloseWrite() error
	Reset() error
	// ResetWithCode is Reset with one of libp2p's error codes. See fault.ResetCode.
	ResetWithCode(code uint32) error
	Accepted(ctx context.Context) (protocol string, err error)
	Protocol() string
	Done() <-chan struct{}
	// Err says what has cut the stream short, or is nil. What came before that may yet be read.
	Err() error
	Session() Session
}

// EarlyData is a message, a request or a stream that waits for a dial, and may leave with the
// handshake. For a message or a request, Offer holds Key.Protocol and the bytes.
type EarlyData struct {
	Key       Key
	Offer     Offer
	IsRequest bool
	Deadline  time.Time // of a request's caller, or zero
	IsStream  bool
}

// An EarlyResult is what a session makes of one EarlyData that it sends.
type EarlyResult struct {
	// Sender is the channel of a message or a request.
	Sender Sender
	// Await waits for a request's reply. It must be called exactly once.
	Await func(context.Context) ([]byte, error)
	// Stream is the stream that was asked for.
	Stream Stream
}

// A Host is the node, as its sessions see it. Its methods may be called under a
// connection's lock.
type Host interface {
	PathHost
	// Admit says whether a peer that dialled may connect.
	Admit(peer.ID) error
	// PeerIsClosing says that a peer's node has begun to close.
	PeerIsClosing(peer.ID)
	// ServeSingle says that a handler is to serve a session that is one stream, and was never opened.
	// Until done is called, kick ends that.
	ServeSingle(s Session, kick func(cause error)) (done func())
	// Stays reports whether the program has asked to stay connected to a peer.
	Stays(peer.ID) bool
	// Addrs returns the addresses that the node announces.
	Addrs() []ma.Multiaddr
	// Learn takes addresses that the peer of s has announced.
	Learn(s Session, addrs []ma.Multiaddr)
	// Opened says that a session is ready for use, and that its peer is proven.
	Opened(Session) error
	// Retiring, Closed and Finished follow, for a session that was opened: it takes
	// no new work; its connection has ended; its last handler has returned.
	Retiring(Session)
	Closed(s Session, cause error)
	Finished(Session)
	// Doubt reports one-way messages that may not have arrived. Unless they only
	// expired, the protocol's next Send is to fail too.
	Doubt(*fault.DeliveryError)
	// Ended says that a shared channel has ended, and has nothing under way.
	Ended(id peer.ID, key Key, c Sender)
}

// Env is what all the sessions of a node share.
type Env struct {
	Self     peer.ID
	Host     Host
	Router   *route.Router
	Stack    Stack
	Handlers *Handlers
	Logger   *slog.Logger
	Workers  work.Pool
	Lanes    Lanes
	Instance uint64
	Admission
	// Muxers are offered and chosen in this order.
	Muxers []string
	// Channels and Requests bound what one peer may have open and running.
	Channels, Requests       int
	IdleTimeout, PeerTimeout time.Duration
	// Serial counts the sessions that have been made.
	Serial atomic.Uint64
	// Calls counts the requests that the node is making.
	Calls atomic.Int64
	// Context ends when the node has closed.
	Context context.Context
	// Closing is set once the node refuses new work, and Graceful before that if lasting streams go on.
	Closing, Graceful atomic.Bool
}
