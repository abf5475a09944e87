package client

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/exchange"
	"github.com/missive/missive/ilp/internal/wire"
)

// Direct returns the carrier by which self reaches peers with no intermediary. It takes
// an envelope only from the peer ID that peers gives for its From. It has one listener
// at a time.
func Direct(node *missive.Node, self ilp.Address, peers map[ilp.Address]missive.Addr) Carrier {
	return &direct{node: node, self: self, peers: maps.Clone(peers)}
}

type direct struct {
	node      *missive.Node
	self      ilp.Address
	peers     map[ilp.Address]missive.Addr
	listening atomic.Bool
}

// directProtocol names a recipient and the encoding that it reads, so Missive's own
// negotiation finds out both whether it listens and how.
func directProtocol(to ilp.Address, encoding wire.Encoding) string {
	hash := sha256.Sum256([]byte(to))
	return fmt.Sprintf("/ilp/direct/1/%x/%s", hash[:16], encoding)
}

func (d *direct) Send(ctx context.Context, e envelope.Envelope) error {
	_, err := d.carry(ctx, e, false)
	return err
}

func (d *direct) Request(ctx context.Context, e envelope.Envelope) (envelope.Envelope, error) {
	return d.carry(ctx, e, true)
}

func (d *direct) carry(ctx context.Context, e envelope.Envelope, wantReply bool) (reply envelope.Envelope, err error) {
	if err := complete(&e, d.self, wantReply); err != nil {
		return reply, err
	}
	addr, known := d.peers[e.To]
	if !known {
		return reply, ilp.ErrNoListener.Errorf("%s is not among the direct peers", e.To)
	}
	ctx, cancel := context.WithTimeout(ctx, wire.CallTimeout)
	defer cancel()
	for _, encoding := range []wire.Encoding{wire.Binary, wire.JSON} {
		data, err := encoding.Marshal(e)
		if err != nil {
			return reply, err
		}
		data, err = d.node.Request(ctx, addr, directProtocol(e.To, encoding), data)
		switch {
		case errors.Is(err, missive.ErrUnsupported):
			continue
		case err != nil:
			return reply, wire.Unanswered(err)
		case len(data) == 0 && !wantReply:
			return reply, nil
		}
		reply, err = encoding.Reply(e, data)
		if err != nil {
			return envelope.Envelope{}, err
		}
		return reply, reply.Err()
	}
	return reply, exchange.NoListener(e.To)
}

// Listen runs an exchange with a single mailbox, so that order, limits and time-outs
// are those of the other carriers.
func (d *direct) Listen(ctx context.Context, delivery Delivery, handler Handler) (stop func(), err error) {
	x := new(exchange.Exchange)
	box, err := x.Open(d.self, !delivery.Events)
	if err != nil {
		return nil, err
	}
	wasListening := d.listening.Swap(true)
	if wasListening {
		return nil, ilp.ErrConflict.Errorf("%s is already listening", d.self)
	}
	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	go box.Drain(lifetime, func(letter exchange.Letter) { // until stop
		if reply := handler.answer(lifetime, letter.Envelope); letter.Envelope.IsRequest() {
			_ = x.Post(lifetime, exchange.Letter{Envelope: reply}) // fails only if the asker has given up
		}
	})
	encoding := delivery.encoding()
	d.node.Handle(directProtocol(d.self, encoding), func(ctx context.Context, m *missive.Message) error {
		e, err := encoding.Unmarshal(m.Data())
		if err != nil {
			return err
		}
		var reply *envelope.Envelope
		err = checkSender(e.From, d.peers[e.From].ID(), m.Peer())
		if err == nil && e.IsRequest() {
			reply, err = x.Ask(ctx, exchange.Letter{Envelope: e})
		} else if err == nil {
			err = x.Post(ctx, exchange.Letter{Envelope: e})
		}
		if err != nil {
			reply = new(e.Refuse(err))
		}
		if reply == nil {
			return nil
		}
		return respond(m, encoding, *reply)
	})
	return sync.OnceFunc(func() {
		d.node.Handle(directProtocol(d.self, encoding), nil)
		cancel()
		d.listening.Store(false)
	}), nil
}
