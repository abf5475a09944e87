package wire

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/exchange"
)

const maxInbox = 64

// CheckSender checks that sender may use e.From, and may rewrite the addresses in canonical form.
type CheckSender func(ctx context.Context, sender Sender, e *envelope.Envelope) error

// A broker is the intermediary's side of Mail.
type broker struct {
	lifetime    context.Context
	node        *missive.Node
	exchange    *exchange.Exchange
	log         *slog.Logger
	checkSender CheckSender

	mu        sync.Mutex
	listeners map[listenerKey]*listener
}

type listenerKey struct {
	peer  peer.ID
	inbox string
}

type listener struct {
	Lease
	key    listenerKey
	box    *exchange.Mailbox
	expiry *time.Timer
	stop   context.CancelFunc
}

// Serve carries envelopes between node's clients through x, until lifetime ends.
func (m Mail) Serve(lifetime context.Context, node *missive.Node, x *exchange.Exchange, log *slog.Logger, checkSender CheckSender) {
	o := &broker{lifetime: lifetime, node: node, exchange: x, log: log, checkSender: checkSender, listeners: map[listenerKey]*listener{}}
	m.Post().Handle(node, func(ctx context.Context, sender Sender, e envelope.Envelope) (Nothing, error) {
		if err := o.check(ctx, sender, &e); err != nil {
			return Nothing{}, err
		}
		return Nothing{}, x.Post(ctx, exchange.Letter{Envelope: e})
	})
	m.Ask().Handle(node, func(ctx context.Context, sender Sender, e envelope.Envelope) (*envelope.Envelope, error) {
		if err := o.check(ctx, sender, &e); err != nil {
			return nil, err
		}
		return x.Ask(ctx, exchange.Letter{Envelope: e})
	})
	m.Listen().Handle(node, func(ctx context.Context, sender Sender, lease Lease) (Nothing, error) {
		own := envelope.Envelope{From: lease.Address, To: lease.Address} // who may send as an address may listen as it
		if err := o.check(ctx, sender, &own); err != nil {
			return Nothing{}, err
		}
		lease.Address = own.To
		return Nothing{}, o.lease(listenerKey{sender.Peer, lease.Inbox}, lease)
	})
}

func (o *broker) check(ctx context.Context, sender Sender, e *envelope.Envelope) error {
	if o.lifetime.Err() != nil {
		return ilp.ErrUnavailable.Errorf("the intermediary has closed")
	}
	return o.checkSender(ctx, sender, e)
}

func (o *broker) lease(key listenerKey, lease Lease) error {
	if len(lease.Inbox) > maxInbox || lease.Encoding != Binary && lease.Encoding != JSON {
		return ilp.ErrInvalidBody.Errorf("a lease has an inbox of at most %d bytes, and the encoding json or binary", maxInbox)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	switch l := o.listeners[key]; {
	case l != nil && l.Address != lease.Address:
		return ilp.ErrConflict.Errorf("that inbox listens for another address")
	case l != nil && lease.End:
		o.endLocked(l)
	case l != nil:
		l.expiry.Reset(leaseTime)
	case !lease.End:
		box, err := o.exchange.Open(lease.Address, !lease.Events)
		if err != nil {
			return err
		}
		ctx, stop := context.WithCancel(o.lifetime)
		l = &listener{Lease: lease, key: key, box: box, stop: stop}
		l.expiry = time.AfterFunc(leaseTime, func() { o.end(l) })
		o.listeners[key] = l
		go box.Drain(ctx, func(letter exchange.Letter) { o.push(ctx, l, letter.Envelope) }) // until l ends
	}
	return nil
}

func (o *broker) end(l *listener) (others bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.endLocked(l)
}

func (o *broker) endLocked(l *listener) (others bool) {
	if o.listeners[l.key] == l {
		delete(o.listeners, l.key)
	}
	l.expiry.Stop()
	l.stop()
	return o.exchange.Close(l.box)
}

// push routes e by its type: a request as a call, anything else as an event.
func (o *broker) push(ctx context.Context, l *listener, e envelope.Envelope) {
	call := e.IsRequest() && !l.Events
	data, err := l.Encoding.Marshal(e)
	if err != nil {
		o.fail(e, err)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, exchange.ReplyTimeout)
	defer cancel()
	if to := missive.AddrOf(l.key.peer); call {
		data, err = o.node.Request(ctx, to, l.Protocol(), data)
	} else {
		err = o.node.Send(ctx, to, l.Protocol(), data)
	}
	switch {
	case err != nil && call && ctx.Err() == context.DeadlineExceeded: // slow, not gone; the asker has given up too
	case err != nil: // if it is still there, its next renewal brings it back
		if others := o.end(l); !others {
			o.fail(e, exchange.NoListener(e.To))
		}
	case call:
		if reply, err := l.Encoding.Reply(e, data); err != nil {
			o.fail(e, err)
		} else {
			o.post(reply)
		}
	}
}

// fail tells whoever asked that no reply will come, and logs a lost notification.
func (o *broker) fail(e envelope.Envelope, err error) {
	if e.IsRequest() {
		o.post(e.Refuse(err))
	} else {
		o.log.Warn("a message was not delivered", "id", e.ID, "to", e.To, "error", err)
	}
}

func (o *broker) post(reply envelope.Envelope) {
	if err := o.exchange.Post(o.lifetime, exchange.Letter{Envelope: reply}); err != nil {
		o.log.Debug("a reply was not delivered", "id", reply.ID, "to", reply.To, "error", err)
	}
}
