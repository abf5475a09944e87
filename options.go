package missive

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/missive/missive/internal/layer/channel/repeat"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
)

// Sizes of the largest message.
const (
	MaxMessageSize    = wire.MaxMessage    // 16 MiB
	MaxUnreliableSize = wire.MaxUnreliable // 64 KiB
)

// An Option says what a message needs, or can do without. What it gives up is a
// permission: over TCP an unreliable message may still be resent.
type Option interface{ forMessage(settings) settings }

// A HandleOption says what a handler needs of its messages, or can do without.
type HandleOption interface{ forHandler(*session.Handler) }

// A Term is an option for senders and handlers alike.
type Term interface {
	Option
	HandleOption
}

const (
	// Unreliable messages are never resent. One holds at most [MaxUnreliableSize]
	// bytes, and Send never waits for room: the oldest in the queue is dropped, and so is any
	// that has waited a second to leave, unless it has a [Lifetime]. Unless they are also
	// Unordered, one that is overtaken is dropped too.
	Unreliable = waive(message.Reliable)
	// Latest is for state that replaces itself, and implies Unreliable. Of the messages that share a
	// peer, a protocol and options, at most one waits at the sender and one at the receiver. A newer
	// one takes its place, and none follows a newer one. A Request refuses it.
	Latest = latest(true)
	// Unordered messages never wait for an earlier one.
	Unordered = waive(message.Ordered)

	// Urgent messages overtake others to the same peer. Nothing starves.
	Urgent = priority(1)
	// Background messages give way to others to the same peer.
	Background = priority(-1)

	// Redundant messages are sent twice, in different packets, so that one loss costs
	// no round trip. It is meant for small messages whose delay matters.
	Redundant = redundant(true)

	// Datagrams demands a path on which a loss holds up nothing else: native UDP or QUIC, to a
	// Missive node. While the peer is reached over TCP, WebSocket or a relay, a call sends nothing
	// and returns [ErrNoDatagrams]. In a connection's first 3 s it waits, if such a path may yet
	// be found. What was accepted before the peer's path changed still goes out.
	Datagrams = datagrams(true)

	// NoWait has Send return [ErrWouldBlock], and send nothing, where it would wait for room or for a
	// dial. The dial goes on in the background, and if the last such has failed the error wraps its
	// cause too. It changes neither the channel nor the order. Request and OpenChannel wait all the same.
	NoWait = noWait(true)

	// ReplaySafe is a [Term]. If both the caller and the handler give it, a small
	// message to a peer that the node has met before travels in the handshake's first
	// packet, and a reply takes one round trip. Such a message may run more than once,
	// lacks forward secrecy, and can be forged by whoever holds the listener's key.
	ReplaySafe = replaySafe(true)
)

// Lifetime gives a message d to arrive in. After that it is not sent or resent and
// holds up no other. [Node.Flush], or the Request itself, reports [ErrExpired]. Once it has arrived
// it waits at most d for its handler. A one-way message that runs out there is counted only there.
func Lifetime(d time.Duration) Option { return lifetime(d) }

// Require demands properties: of the route, for a sender, and of incoming traffic,
// for a handler. Where they cannot be had the call fails, or the sender is refused.
func Require(p message.Props) Term { return require(p) }

// Prefer asks for properties that a layer in [Config.Layers] provides, and does
// without them if either peer lacks it.
func Prefer(p message.Props) Option { return prefer(p) }

// Without gives up any of reliability, order, flow control and congestion control.
// A handler takes traffic without congestion control only if it says this too.
// Encryption cannot be given up here; see [Node.Router].
func Without(p message.Props) Term { return without(p) }

// WithValue sets a typed key on a message, for this node's layers and transport to read with
// [message.Key.Get]. The value stays in the node, and changes neither the message's channel nor
// its order. Several add up; of two for one key, the last counts. Given to [Node.OpenChannel],
// it is set on each of the channel's messages. A stream refuses it.
//
// Such a message does not travel with a handshake, and is merged only with neighbours that have
// the very same Option as their only value, or that were sent on the same [Channel]. Values go no
// deeper than a stream of yamux, mplex or QUIC, and have no effect towards a stock libp2p peer.
func WithValue[T any](key message.Key[T], v T) Option {
	option := &value[T]{key: key, v: v}
	option.alone = option.addTo(message.Values{})
	return option
}

// Guarantees returns what messages sent with options get on every route. Those with
// a [Lifetime] may be given up, so they do not count as reliable.
func Guarantees(options ...Option) message.Props {
	s := newSettings("", options)
	if s.key.Expiring {
		return s.key.Require &^ message.Reliable
	}
	return s.key.Require
}

type (
	waive      message.Props
	without    message.Props
	require    message.Props
	prefer     message.Props
	priority   int8
	lifetime   time.Duration
	redundant  bool
	replaySafe bool
	datagrams  bool
	latest     bool
	noWait     bool
)

type value[T any] struct {
	key message.Key[T]
	v   T
	// alone is made once, so that an Option which is used again allocates nothing, and its
	// messages have equal Values.
	alone message.Values
}

// settings are what a call's options come to.
type settings struct {
	key        session.Key
	perMessage session.PerMessage
	noWait     bool
}

func newSettings(protocol string, options []Option) (s settings) {
	s.set(protocol, options)
	return s
}

// set is newSettings in place, for the hot path.
func (s *settings) set(protocol string, options []Option) {
	s.key.Protocol = protocol
	s.key.Terms = session.Terms{Require: session.Default}
	for _, option := range options {
		*s = option.forMessage(*s)
	}
	if s.key.Latest { // whatever else was said, or an older message could replace a newer
		s.key.Require |= message.Ordered
	}
}

// waiting returns the context with which a Send waits.
func (s *settings) waiting(ctx context.Context) context.Context {
	if s.noWait {
		return session.NoWait
	}
	return ctx
}

func (s *settings) hasValues() bool { return s.perMessage.Values != message.Values{} }

// surelyValid is a cheap test that most messages pass. Those that fail it need check.
func (s *settings) surelyValid(data []byte) bool {
	return len(data) <= MaxUnreliableSize && !s.key.Expiring && !s.key.Latest
}

// checkRequest is check for a request.
func (s *settings) checkRequest(ctx context.Context, data []byte) error {
	if s.key.Latest {
		return errors.New("a request cannot be Latest, which is for one-way messages")
	}
	return s.check(ctx, data)
}

// check refuses a message before anything is spent on it.
func (s *settings) check(ctx context.Context, data []byte) error {
	switch limit := s.key.MaxSize(); {
	case len(data) > limit:
		return &TooLargeError{Size: len(data), Limit: limit}
	case s.key.Expiring && s.perMessage.Lifetime <= 0:
		return fmt.Errorf("a lifetime of %v: %w", s.perMessage.Lifetime, ErrExpired)
	case s.key.Latest && s.key.Require.Has(message.Reliable):
		return errors.New("a message cannot be both Latest and reliable")
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return nil
}

func (w waive) forMessage(s settings) settings {
	s.key.Require &^= message.Props(w) & session.Waivable
	return s
}

func (w without) forMessage(s settings) settings { return waive(w).forMessage(s) }

func (w without) forHandler(h *session.Handler) { h.Demand &^= message.Props(w) & session.Waivable }

func (r require) forMessage(s settings) settings {
	s.key.Require |= message.Props(r) &^ message.MergeSplit
	return s
}

func (r require) forHandler(h *session.Handler) { h.Demand |= message.Props(r) &^ message.MergeSplit }

func (p prefer) forMessage(s settings) settings {
	s.key.Prefer |= message.Props(p) &^ (session.Default | message.MergeSplit)
	return s
}

func (p priority) forMessage(s settings) settings {
	s.key.Priority = int8(p)
	return s
}

func (l lifetime) forMessage(s settings) settings {
	s.key.Expiring = true
	s.perMessage.Lifetime = time.Duration(l)
	return s
}

func (o *value[T]) forMessage(s settings) settings {
	if s.hasValues() {
		s.perMessage.Values = o.addTo(s.perMessage.Values)
	} else {
		s.perMessage.Values = o.alone
	}
	return s
}

func (o *value[T]) addTo(values message.Values) message.Values {
	var c message.Context
	c.SetValues(values)
	o.key.Set(&c, o.v)
	return c.Values()
}

func (redundant) forMessage(s settings) settings { return prefer(repeat.Redundant).forMessage(s) }

func (datagrams) forMessage(s settings) settings {
	s.key.Datagrams = true
	return s
}

func (latest) forMessage(s settings) settings {
	s.key.Latest = true
	return Unreliable.forMessage(s)
}

func (noWait) forMessage(s settings) settings {
	s.noWait = true
	return s
}

func (replaySafe) forMessage(s settings) settings {
	s.key.ReplaySafe = true
	return s
}

func (replaySafe) forHandler(h *session.Handler) { h.ReplaySafe = true }
