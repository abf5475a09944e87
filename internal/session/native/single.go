package native

// Setting up a SINGLE_STREAM connection, which has no muxer.

import (
	"context"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// DialSingle opens a connection that carries one stream.
func DialSingle(ctx context.Context, env *session.Env, id peer.ID, addrs []ma.Multiaddr, offer session.Offer) (session.Stream, error) {
	if err := offer.Check(); err != nil {
		return nil, err
	}
	if id == "" {
		return nil, errors.New("the address names no peer")
	}
	var stream session.Stream
	outcome := make(chan error, 1)
	var conn *route.Conn
	need := route.Need{Props: message.Encrypted | message.Reliable | message.MergeSplit, Peer: id, Avoid: env.Stack.Paths()}
	err := env.Dial(ctx, addrs, need, func(chain *route.Chain) error {
		if security, _ := route.SecurityKey.Get(chain.Context()); security.Libp2p {
			return fmt.Errorf("%w: %s", fault.ErrUnsupported, wire.Multiselect)
		}
		if err := env.CheckDialled(chain); err != nil {
			return err
		}
		early := &session.EarlyData{Key: session.Key{Terms: session.Terms{Require: session.Default}}, Offer: offer, IsStream: true}
		early.Offer.OneWay = false // closing says it
		n := &negotiation{s: newSession(env, chain), early: []*session.EarlyData{early}, failed: func(err error) { outcome <- err }}
		n.opened = func(s session.Stream) {
			stream = s
			n.failed = nil
			outcome <- nil
		}
		conn = chain.Conn()
		n.request = newRequest(env, nil, n.early)
		n.request.ConnType = pb.ConnectionType_SINGLE_STREAM.Enum()
		if err := n.presentToken(); err != nil {
			return err
		}
		return n.run()
	})
	if err == nil {
		err = session.AwaitOutcome(ctx, conn, outcome) // of any layers above the security layer
	}
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", id, err)
	}
	if offer.OneWay {
		return stream, stream.Close()
	}
	return stream, nil
}

func (n *negotiation) single() bool {
	return n.request.GetConnType() == pb.ConnectionType_SINGLE_STREAM
}

func (n *negotiation) startSingle(chain *route.Chain) error {
	s := n.s
	undo, err := s.Env.Admit(s)
	if err != nil {
		return err
	}
	s.Conn.OnClose(func(error) { undo() })
	s.End(session.ErrGone) // it only says who the peer is
	if n.opened != nil {
		offer := n.early[0].Offer
		st := newSingle(s, chain, offer.Protocol)
		n.opened(&st.conn)
		go st.readAnswer(offer)
		return nil
	}
	var options []option
	for _, header := range n.request.GetStreamRequests() {
		options, _ = s.offers(header) // checked already
	}
	go newSingle(s, chain, "").serve(options)
	return nil
}
