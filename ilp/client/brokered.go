package client

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/exchange"
	"github.com/missive/missive/ilp/internal/wire"
)

// Carrier returns the carrier that reaches the ledger's other accounts through the
// ledger, which authenticates each sender by its login.
func (c *Client) Carrier() Carrier { return brokered{c.server, wire.LedgerMail, c.Address()} }

// Via returns the carrier by which self reaches the other members of the hub at addr.
func Via(node *missive.Node, addr missive.Addr, self ilp.Address) Carrier {
	return brokered{&server{node: node, addr: addr}, wire.HubMail, self}
}

// ServeHub makes node an intermediary for members, until stop is called. It authenticates
// each sender by its peer ID. A node serves one hub.
func ServeHub(node *missive.Node, members map[ilp.Address]peer.ID) (stop func()) {
	members = maps.Clone(members)
	lifetime, stop := context.WithCancel(context.Background())
	wire.HubMail.Serve(lifetime, node, new(exchange.Exchange), slog.Default(), func(_ context.Context, sender wire.Sender, e *envelope.Envelope) error {
		return checkSender(e.From, members[e.From], sender.Peer)
	})
	return stop
}

func checkSender(from ilp.Address, owner, sender peer.ID) error {
	if owner != sender {
		return ilp.ErrInvalidBody.Errorf("the peer %s may not send messages from %s", sender, from)
	}
	return nil
}

// brokered is a carrier through an intermediary.
type brokered struct {
	server *server
	mail   wire.Mail
	self   ilp.Address
}

func (b brokered) Send(ctx context.Context, e envelope.Envelope) error {
	if err := complete(&e, b.self, false); err != nil {
		return err
	}
	_, err := call(ctx, b.server, b.mail.Post(), e)
	return err
}

func (b brokered) Request(ctx context.Context, e envelope.Envelope) (envelope.Envelope, error) {
	if err := complete(&e, b.self, true); err != nil {
		return envelope.Envelope{}, err
	}
	reply, err := call(ctx, b.server, b.mail.Ask(), e)
	if err != nil {
		return envelope.Envelope{}, err
	}
	if reply == nil || reply.ID != e.ID {
		return envelope.Envelope{}, ilp.ErrInvalidBody.Errorf("the intermediary's reply does not answer the request")
	}
	return *reply, reply.Err()
}

func (b brokered) Listen(ctx context.Context, delivery Delivery, handler Handler) (stop func(), err error) {
	node := b.server.node
	lease := wire.Lease{Address: b.self, Inbox: rand.Text(), Encoding: delivery.encoding(), Events: delivery.Events}
	node.Handle(lease.Protocol(), func(ctx context.Context, m *missive.Message) error { return b.receive(ctx, m, lease, handler) })
	if _, err := call(ctx, b.server, b.mail.Listen(), lease); err != nil {
		node.Handle(lease.Protocol(), nil)
		return nil, err
	}
	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for pause(lifetime, wire.RenewEvery) {
			// A renewal is never cancelled, so that it cannot overtake the lease's end.
			if err := b.renew(context.WithoutCancel(lifetime), lease); err != nil && !isTemporary(err) {
				slog.WarnContext(lifetime, "no longer listening for Interledger messages", "address", b.self, "error", err)
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		cancel()
		renewing.Wait()
		last := lease
		last.End = true
		_ = b.renew(context.WithoutCancel(lifetime), last) // otherwise it lapses
		node.Handle(lease.Protocol(), nil)
	}), nil
}

func (b brokered) renew(ctx context.Context, lease wire.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, wire.RenewEvery)
	defer cancel()
	_, err := call(ctx, b.server, b.mail.Listen(), lease)
	return err
}

func (b brokered) receive(ctx context.Context, m *missive.Message, lease wire.Lease, handler Handler) error {
	if m.Peer() != b.server.addr.ID() {
		return ilp.ErrForbidden.Errorf("only its intermediary delivers to this inbox")
	}
	e, err := lease.Encoding.Unmarshal(m.Data())
	if err != nil {
		return err
	}
	reply := handler.answer(ctx, e)
	switch {
	case !e.IsRequest():
		return nil
	case lease.Events:
		return b.Send(ctx, reply)
	default:
		return respond(m, lease.Encoding, reply)
	}
}

func respond(m *missive.Message, encoding wire.Encoding, reply envelope.Envelope) error {
	data, err := encoding.Marshal(reply)
	if err != nil {
		return err
	}
	return m.Reply(data)
}
