package missive

import (
	"github.com/missive/missive/internal/peers"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Conditions, for errors.Is.
var (
	// ErrClosed means that this node, or the channel, has been closed.
	ErrClosed = route.ErrClosed
	// ErrPeerClosed means that the peer closed the connection, or has restarted.
	ErrPeerClosed = route.ErrPeerClosed
	// ErrTimeout means that the peer stayed silent.
	ErrTimeout = route.ErrTimeout
	// ErrWrongPeer means that another peer answered at the address.
	ErrWrongPeer = route.ErrWrongPeer
	// ErrNoAddress means that the peer is not connected, and that there is no address to dial.
	ErrNoAddress = peers.ErrNoAddress
	// ErrLimit means that one of the [Limits] was reached, here or at the peer. A
	// [RemoteError] matches it too, if the handler passed on the refusal of a call of its own.
	ErrLimit = route.ErrLimit

	// ErrUnsupported means that the peer has no handler for the protocol.
	ErrUnsupported = fault.ErrUnsupported
	// ErrGuarantees means that the peer's handler demands more than the options give,
	// or that the peer lacks a layer which they require.
	ErrGuarantees = fault.ErrGuarantees
	// ErrNoDatagrams means that a call demands [Datagrams], and the path to the peer has none.
	ErrNoDatagrams = fault.ErrNoDatagrams
	// ErrPanicked means that the peer's handler panicked.
	ErrPanicked = fault.ErrPanicked
	// ErrExpired means that a message outlived its [Lifetime], or that an unreliable
	// request was dropped from a full queue.
	ErrExpired = fault.ErrExpired
	// ErrReset means that a stream was abandoned, or closed by the peer.
	ErrReset = fault.ErrReset
	// ErrNoReply is from [Message.Reply], when nobody waits for one.
	ErrNoReply = fault.ErrNoReply

	// ErrWouldBlock means that a Send with [NoWait] has sent nothing, for it would have had to wait.
	ErrWouldBlock = fault.ErrWouldBlock
	// ErrNotRun comes with the cause of a request's or a stream's failure, if it is certain that no
	// handler ran, so that the call can be repeated: the dial failed, the peer refused it, or the
	// peer shut down in good order. Without it, the handler may or may not have run.
	ErrNotRun = fault.ErrNotRun

	// ErrNotAdmitted is the [StatusError] of a peer whose [Config.Admit] or [Config.Gate] said no.
	ErrNotAdmitted = fault.ErrNotAdmitted
	// ErrNoMuxer is the [StatusError] of a peer that has none of our muxers.
	ErrNoMuxer = fault.ErrNoMuxer
	// ErrInvalidRequest means that the peer could not make sense of what we asked.
	ErrInvalidRequest = fault.ErrInvalidRequest
)

// Errors with data, for errors.As.
type (
	// A RemoteError is the error that the peer's handler returned. Its field Message
	// holds the text.
	RemoteError = fault.RemoteError
	// A Code is a number, not zero, that a handler's error carries to the caller. The handler returns
	// or wraps one, and the caller's error then wraps it too, for errors.Is and errors.As.
	Code = fault.Code //nolint:errname // it is a number, as syscall.Errno is
	// A KickError says that the peer has called [Node.Kick]. Its field Reason holds the text.
	KickError = fault.KickError
	// A DeliveryError names messages that may not have arrived, in its fields Peer and
	// Protocol, and wraps the cause, Err.
	DeliveryError = fault.DeliveryError
	// A StatusError is a peer's refusal of a connection. Its field Status is multiselect
	// 2's name for that, such as ERR_I_DONT_LIKE_YOU, and Message is the peer's reason.
	StatusError = fault.StatusError
	// A TooLargeError gives a message's size and the limit.
	TooLargeError = message.TooLargeError
	// A DialError gives each address that was tried, and why it failed.
	DialError = route.DialError
)
