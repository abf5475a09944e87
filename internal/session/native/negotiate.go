package native

// Multiselect 2's exchange. The initiator's request names its muxers and carries
// early data; the responder's answer picks the muxer. An initiator that
// offers only one does not wait for the answer.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/multiselect"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Limits of a connection request.
const (
	// MaxOffer is the most that one offer's payloads and protocol names may come to.
	MaxOffer = 1024
	// MaxAlternatives is how many an offer may have.
	MaxAlternatives = 7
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
}

// Dial negotiates on a secured chain as the initiator, and sends early data with the
// request. Either env.Host.Opened or failed follows, and failed may follow an error too.
// Before Opened, adopted gets a result for each piece of early data, if there is any.
func Dial(env *session.Env, chain *route.Chain, early []*session.EarlyData, adopted func([]session.EarlyResult), failed func(error)) error {
	n := &negotiation{s: newSession(env, chain), early: early, adopted: adopted, failed: failed}
	muxers := n.s.muxers()
	security, _ := route.SecurityKey.Get(chain.Context())
	if security.Muxer == wire.Multigram && muxers[0] == wire.Multigram && !security.Simultaneous {
		muxers = []string{wire.Multigram}
	}
	n.request = newRequest(env, muxers, early)
	n.request.SupportedProtos = n.s.nextTable()
	for _, addr := range env.Host.Addrs() {
		if len(n.request.ListenAddrs) < maxAddrs {
			n.request.ListenAddrs = append(n.request.ListenAddrs, addr.Bytes())
		}
	}
	if len(muxers) == 1 && !security.Simultaneous {
		n.muxer = muxers[0]
	}
	return n.run()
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

// Accept negotiates on a secured chain as the responder.
func Accept(env *session.Env, chain *route.Chain) error {
	n := &negotiation{s: newSession(env, chain)}
	n.s.side = multiplex.ByResponder
	return n.run()
}

// EarlyRequest returns a request that carries early data, for the handshake's first packet.
// Dial must then be given the same early data, for the peer reads only one of the two.
func EarlyRequest(env *session.Env, early []*session.EarlyData) ([]byte, error) {
	return proto.Marshal(newRequest(env, []string{wire.Multigram}, early))
}

func newRequest(env *session.Env, muxers []string, early []*session.EarlyData) *pb.ConnectionRequest {
	request := &pb.ConnectionRequest{IsInitiator: new(true), ConnType: pb.ConnectionType_MULTIPLEXED.Enum(), Instance: &env.Instance}
	request.Features = new(allFeatures)
	for _, name := range muxers {
		request.SupportedMuxers = append(request.SupportedMuxers, protocolid.Of(name))
	}
	var ids channelIDs
	for _, f := range early {
		kind := pb.StreamHeader_MESSAGES
		if f.IsStream {
			kind = pb.StreamHeader_STREAM
		}
		header := newHeader(protocolid.Table{}, kind, f.Offer, f.Key.Terms)
		header.Channel = new(uint64(ids.next(0, kind)))
		header.OneWay = optional(f.Offer.OneWay)
		if !f.IsStream {
			header.InitialPayload = append([]byte{}, f.Offer.Payload...) // present even if empty
			header.IsRequest = optional(f.IsRequest)
		}
		request.StreamRequests = append(request.StreamRequests, header)
	}
	return request
}

// FitsHandshake reports whether work may travel in a connection request, which is resent
// until it arrives and passes through no layer above multiselect.
func FitsHandshake(env *session.Env, f *session.EarlyData) bool {
	terms := f.Key.Terms
	return terms.Require.Has(message.Reliable) && !terms.Expiring && !hasCustomLayers(terms) && env.Stack.AllowsRequestData() && CheckOffer(f.Offer) == nil
}

// CheckOffer says why an offer cannot be made.
func CheckOffer(offer session.Offer) error {
	if len(offer.Alternatives) > MaxAlternatives {
		return fmt.Errorf("%w: %d alternatives, and the most is %d", route.ErrLimit, len(offer.Alternatives), MaxAlternatives)
	}
	size := 0
	for i, o := range append([]session.Offer{offer}, offer.Alternatives...) {
		if err := wire.CheckProtocol(o.Protocol); err != nil {
			return err
		}
		if i > 0 && len(o.Alternatives) > 0 {
			return fmt.Errorf("alternative %s has alternatives of its own, which is not allowed", o.Protocol)
		}
		size += len(o.Protocol) + len(o.Payload)
	}
	if size > MaxOffer {
		return &message.TooLargeError{Size: size, Limit: MaxOffer}
	}
	return nil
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
	s, request, early := n.s, n.request, n.early
	n.request, n.early = nil, nil
	s.muxer = chain.Top().(multiplex.Muxer)
	s.muxer.Serve(s)
	s.hop = chain.Attach(s)
	results := make([]session.EarlyResult, len(early))
	for i, f := range early {
		var err error
		results[i], err = s.adopt(f)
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
		if err := s.Header(multiplex.ID(header.GetChannel()), header); err != nil {
			return err
		}
	}
	s.learn(request.GetListenAddrs())
	return nil
}

// learn passes the addresses that the peer claims to listen on to the host.
func (s *Session) learn(encoded [][]byte) {
	var addrs []ma.Multiaddr
	for _, b := range encoded[:min(len(encoded), maxAddrs)] {
		if addr, err := ma.NewMultiaddrBytes(b); err == nil { // of a kind that we could not dial anyway
			addrs = append(addrs, addr)
		}
	}
	if len(addrs) > 0 && s.Conn.Proven() {
		s.Env.Host.Learn(s, addrs)
	}
}

func (n *negotiation) Request() (*pb.ConnectionRequest, bool) {
	return n.request, n.muxer != "" || n.single()
}

// fail reports the end of a connection that has not become a session.
func (n *negotiation) fail(cause error) {
	if failed := n.failed; failed != nil {
		n.failed = nil
		failed(cause)
	}
}

func (n *negotiation) Responded(response *pb.ConnectionResponse) error {
	if status := response.GetStatus(); status != pb.ConnectionResponse_OK {
		return &fault.StatusError{Status: status.String(), Message: response.GetErrorMsg()}
	}
	if n.single() && response.Muxer != nil {
		return fmt.Errorf("%w: a muxer for a single stream", route.ErrMalformed)
	} else if n.single() {
		return nil
	}
	muxer := protocolid.Name(response.GetMuxer())
	if n.muxer == "" && slices.Contains(n.s.muxers(), muxer) {
		n.muxer = muxer
	}
	if muxer != n.muxer || muxer == "" {
		return fmt.Errorf("%w: it chose muxer %.64q, which we did not offer", route.ErrMalformed, muxer)
	}
	n.s.SetInstance(response.GetInstance())
	n.s.agree(response.GetFeatures())
	table, err := protocolid.ParseTable(response.GetProtos())
	if !n.s.peerTableIsNew {
		n.s.peerTable = table
	}
	return err
}

func (n *negotiation) Contest(theirs *pb.ConnectionRequest) bool {
	stays := staysInitiator(n.s.Env, n.s.Identity().Peer, theirs)
	if !stays {
		n.s.side = multiplex.ByResponder
	}
	return stays
}

// staysInitiator breaks the tie when both ends have dialled: the lower id stays, then the lower instance.
func staysInitiator(env *session.Env, other peer.ID, theirs *pb.ConnectionRequest) bool {
	return !theirs.GetIsInitiator() || cmp.Or(cmp.Compare(env.Self, other), cmp.Compare(env.Instance, theirs.GetInstance())) < 0
}

func (n *negotiation) Respond(request *pb.ConnectionRequest, malformed error) *pb.ConnectionResponse {
	s := n.s
	refuse := func(status pb.ConnectionResponse_Status, why error) *pb.ConnectionResponse {
		s.Env.Logger.Debug("refused a connection", "peer", s.Identity().Peer, "status", status, "error", why)
		return &pb.ConnectionResponse{Status: &status, ErrorMsg: new(fault.Clip(why, 256))}
	}
	if s.Env.Closing.Load() {
		return refuse(pb.ConnectionResponse_ERR_UNKNOWN, errors.New("the node is closing"))
	}
	if err := s.Env.Host.Admit(s.Identity().Peer); err != nil {
		return refuse(pb.ConnectionResponse_ERR_I_DONT_LIKE_YOU, err)
	}
	if malformed == nil {
		malformed = n.check(request)
	}
	if malformed != nil {
		return refuse(pb.ConnectionResponse_ERR_INVALID_REQUEST, malformed)
	}
	if err := s.Conn.Reserve(); err != nil {
		return refuse(pb.ConnectionResponse_ERR_LIMIT, err)
	}
	n.request = request
	if n.single() {
		return &pb.ConnectionResponse{Status: pb.ConnectionResponse_OK.Enum()}
	}
	muxers := s.muxers()
	i := slices.IndexFunc(muxers, func(name string) bool {
		return slices.ContainsFunc(request.GetSupportedMuxers(), func(id *pb.ProtocolId) bool { return protocolid.Name(id) == name })
	})
	if i < 0 {
		return refuse(pb.ConnectionResponse_ERR_NO_SUPPORTED_MUXER, fmt.Errorf("it has %q", muxers))
	}
	n.muxer = muxers[i]
	s.SetInstance(request.GetInstance())
	s.agree(request.GetFeatures())
	return &pb.ConnectionResponse{
		Status: pb.ConnectionResponse_OK.Enum(), Muxer: s.peerTable.ID(n.muxer),
		Protos: s.responseTable(request), Instance: &s.Env.Instance, Features: optional(s.features),
	}
}

// check validates a request, numbers the channels that it has not numbered itself,
// and takes its table.
func (n *negotiation) check(request *pb.ConnectionRequest) error {
	single := request.GetConnType() == pb.ConnectionType_SINGLE_STREAM
	switch {
	case !request.GetIsInitiator():
		return errors.New("the request is not from the initiator")
	case !single && request.GetConnType() != pb.ConnectionType_MULTIPLEXED:
		return errors.New("unknown connection type")
	case single && (len(request.GetSupportedMuxers()) > 0 || len(request.GetStreamRequests()) > 1):
		return errors.New("a single stream has no muxer, and at most one request")
	case single && !n.s.chain.Context().Provided().Has(message.Reliable|message.Ordered):
		return errors.New("a single stream needs a byte stream, such as TCP")
	case len(request.GetSupportedMuxers()) > maxMuxers:
		return fmt.Errorf("more than %d muxers", maxMuxers)
	case len(request.GetStreamRequests()) > MaxEarlyData:
		return fmt.Errorf("more than %d stream requests", MaxEarlyData)
	}
	var ids channelIDs
	for _, header := range request.GetStreamRequests() {
		id := uint64(ids.next(0, header.GetKind()))
		if header.Channel != nil && header.GetChannel() != id || header.GetIsResponse() {
			return errors.New("a stream request is out of sequence")
		}
		header.Channel = &id
		if _, err := n.s.offers(header); err != nil {
			return err
		}
	}
	var err error
	n.s.peerTable, err = protocolid.ParseTable(request.GetSupportedProtos())
	return err
}
