package native

// Multiselect 2's exchange. The initiator's request names its muxers and carries
// early data; the responder's answer picks the muxer. An initiator that
// offers only one does not wait for the answer.

import (
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/multiselect"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Limits of a connection request.
const (
	// MaxEarlyData is how many offers and messages one request carries.
	MaxEarlyData = 16
	maxMuxers    = 16
	maxAddrs     = 16
)

// A negotiation is a multiselect.Party. It makes a session of its connection.
type negotiation struct {
	s       *Session
	early   []*session.EarlyData
	request *pb.ConnectionRequest // ours, or the peer's
	muxer   string
	adopted func([]session.EarlyResult)
	failed  func(error)
	opened  func(session.Stream) // takes the stream of a SINGLE_STREAM connection that we dialled
	// resumes is the session that our request names, and joins the one that the connection is agreed
	// to be a path of. S is then only scratch.
	resumes, joins *Session
	beganOn        []byte // nil unless the peer has named it
}

// muxers returns those that we can run on this connection, the most wanted first.
func (s *Session) muxers() []string {
	if _, builtIn := route.MuxerKey.Get(s.chain.Context()); builtIn {
		return []string{wire.QUIC}
	}
	if !s.Conn.Context().Provided().Has(message.MergeSplit) || !s.chain.Context().Provided().Has(message.MergeSplit) {
		return []string{wire.Multigram}
	}
	return s.Env.Muxers
}

// run extends the secured chain up to multiselect, which makes the exchange.
func (n *negotiation) run() error {
	n.s.Conn.OnClose(n.fail)
	options := new(message.Context)
	multiselect.PartyKey.Set(options, n)
	need := route.Need{
		Props: multiselect.Negotiated | message.CongestionControl | message.MergeSplit,
		With:  n.s.Env.Stack.UpToMultiselect, Options: options,
	}
	return n.s.chain.Extend(need, func(chain *route.Chain) error { return n.finishChain(chain, options) })
}

// finishChain adds the muxer that was agreed on, or what a single stream needs.
func (n *negotiation) finishChain(chain *route.Chain, options *message.Context) error {
	stack := &n.s.Env.Stack
	need := route.Need{With: stack.UpToMuxer, Options: options}
	if n.single() {
		need.Props = message.Reliable | message.Ordered
		return chain.Extend(need, n.startSingle)
	}
	need.Props = multiplex.Multiplexed | message.MergeSplit
	need.Via = stack.Muxer(n.muxer)
	multiplex.Responder.Set(options, n.s.side == multiplex.ByResponder)
	return chain.Extend(need, n.start)
}

// start puts the session on top of the muxer, with the channels of the request.
func (n *negotiation) start(chain *route.Chain) error {
	if n.joins != nil {
		return n.join(chain)
	}
	if n.resumes != nil { // the peer had dialled too, and its request counts
		n.fail(session.ErrGone)
	}
	s, request, early := n.s, n.request, n.early
	n.request, n.early = nil, nil
	s.startBond(chain)
	results := make([]session.EarlyResult, len(early))
	for i, f := range early {
		var err error
		results[i], err = s.adopt(f, request.GetStreamRequests()[i])
		if err != nil {
			return err
		}
	}
	if len(results) > 0 {
		n.adopted(results)
	}
	n.adopted = nil
	if s.Conn.Proven() {
		if err := s.activate(); err != nil {
			return err
		}
	}
	n.failed = nil
	if s.side != multiplex.ByResponder {
		return nil
	}
	for _, header := range request.GetStreamRequests() {
		if err := s.paths.Current().Header(multiplex.ID(header.GetChannel()), header); err != nil {
			return err
		}
	}
	s.learn(request.GetListenAddrs())
	return nil
}

// fail reports that the connection will not become a session: with nil, because it has joined one.
func (n *negotiation) fail(cause error) {
	if failed := n.failed; failed != nil {
		n.failed = nil
		failed(cause)
	}
}
