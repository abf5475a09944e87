package native

// The initiator's side of multiselect 2.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/noise"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Dial negotiates on a secured chain as the initiator, and sends early data with the
// request. Either env.Host.Opened or failed follows, and failed may follow an error too.
// Before Opened, adopted gets a result for each piece of early data, if there is any.
// If cautious, Opened waits for the response.
func Dial(env *session.Env, chain *route.Chain, cautious bool, early []*session.EarlyData, adopted func([]session.EarlyResult), failed func(error)) error {
	n := &negotiation{s: newSession(env, chain), early: early, adopted: adopted, failed: failed}
	muxers := n.s.muxers()
	security, _ := route.SecurityKey.Get(chain.Context())
	if security.Muxer == wire.Multigram && muxers[0] == wire.Multigram && !security.Simultaneous {
		muxers = []string{wire.Multigram}
	}
	if err := n.prepareRequest(muxers); err != nil {
		return err
	}
	if len(muxers) == 1 && !security.Simultaneous && !cautious {
		n.muxer = muxers[0]
	}
	claims, claimed := noise.ClaimsKey.Get(chain.Context())
	n.s.features, n.s.knowsEarlyFeatures = claims.Features&EarlyFeatures, claimed
	if claims.Instance != 0 {
		n.s.SetInstance(claims.Instance)
		n.s.id.Store(newSessionID(security.Binding))
	}
	return n.run()
}

func (n *negotiation) prepareRequest(muxers []string) error {
	env := n.s.Env
	n.request = newRequest(env, muxers, n.early)
	n.request.SupportedProtos = n.s.nextTable()
	for _, addr := range env.Host.Addrs() {
		if len(n.request.ListenAddrs) < maxAddrs {
			n.request.ListenAddrs = append(n.request.ListenAddrs, addr.Bytes())
		}
	}
	return n.presentToken()
}

// presentToken adds ours to the request, unless that is for a session which the peer is known to have admitted.
func (n *negotiation) presentToken() error {
	if n.resumes != nil && n.resumes.agreed.Load() {
		return nil
	}
	token, err := n.s.Env.TokenFor(n.s.Identity().Peer)
	if token != "" {
		n.request.Token = []byte(token)
	}
	return err
}

// EarlyRequest returns a request that carries early data, for the handshake's first packet.
// Dial must then be given the same early data, for the peer reads only one of the two.
func EarlyRequest(env *session.Env, early []*session.EarlyData) ([]byte, error) {
	return proto.Marshal(newRequest(env, []string{wire.Multigram}, early))
}

func newRequest(env *session.Env, muxers []string, early []*session.EarlyData) *pb.ConnectionRequest {
	request := &pb.ConnectionRequest{IsInitiator: new(true), ConnType: pb.ConnectionType_MULTIPLEXED.Enum(), Instance: &env.Instance}
	request.Features = new(ownFeatures(env))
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
			header.Timeout = optional(record.Micros(timeUntil(f.Deadline)))
		}
		request.StreamRequests = append(request.StreamRequests, header)
	}
	return request
}

// FitsHandshake reports whether work may travel in a connection request, which is resent
// until it arrives and passes through no layer above multiselect.
func FitsHandshake(env *session.Env, f *session.EarlyData) bool {
	terms := f.Key.Terms
	return terms.Require.Has(message.Reliable) && !terms.Expiring && !terms.Datagrams && !hasCustomLayers(terms) && env.Stack.AllowsRequestData() && f.Offer.Check() == nil
}

func (n *negotiation) Request() (*pb.ConnectionRequest, bool) {
	return n.request, n.muxer != "" || n.single()
}

func (n *negotiation) Responded(response *pb.ConnectionResponse) error {
	if n.resumes != nil {
		if err := n.checkResumed(response); err != nil {
			return err
		}
	}
	if status := response.GetStatus(); status != pb.ConnectionResponse_OK {
		n.s.refused = status != pb.ConnectionResponse_ERR_NO_SESSION && !n.s.agreed.Load()
		if response.GetErrorMsg() == fault.NodeIsClosing {
			n.s.Env.Host.PeerIsClosing(n.s.Identity().Peer)
		}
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
	table, err := protocolid.ParseTable(response.GetProtos())
	if !n.s.agreed.Load() { // or another path has overtaken this one
		n.s.SetInstance(response.GetInstance())
		n.s.agree(response.GetFeatures(), response.GetSession())
		n.s.takeTable(table)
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
