package native

// The responder's side of multiselect 2.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Accept negotiates on a secured chain as the responder.
func Accept(env *session.Env, chain *route.Chain) error {
	n := &negotiation{s: newSession(env, chain)}
	n.s.side = multiplex.ByResponder
	return n.run()
}

func (n *negotiation) Respond(request *pb.ConnectionRequest, malformed error) *pb.ConnectionResponse {
	s := n.s
	refuse := func(status pb.ConnectionResponse_Status, why error) *pb.ConnectionResponse {
		s.Env.Logger.Debug("refused a connection", "peer", s.Identity().Peer, "status", status, "error", why)
		return &pb.ConnectionResponse{Status: &status, ErrorMsg: new(fault.Clip(why, 256))}
	}
	id, known, err := n.findSession(request)
	if errors.Is(err, errTooSoon) { // the peer is to try again
		return refuse(pb.ConnectionResponse_ERR_UNKNOWN, err)
	}
	if err != nil {
		refusal := refuse(pb.ConnectionResponse_ERR_NO_SESSION, errNoSession)
		if reason, ok := errors.AsType[session.KickedError](err); ok {
			refusal.Kicked = new(string(reason))
		}
		if code, _ := errors.AsType[fault.ClosedError](err); request.GetFeatures()&featureCodes != 0 {
			refusal.CloseCode = optional(uint32(code))
		}
		refusal.Instance = &s.Env.Instance
		return refusal
	}
	if known == nil && s.Env.Closing.Load() {
		return refuse(pb.ConnectionResponse_ERR_UNKNOWN, errors.New(fault.NodeIsClosing))
	}
	if err := s.Env.CheckPath(s.Identity()); err != nil {
		return refuse(pb.ConnectionResponse_ERR_I_DONT_LIKE_YOU, err)
	}
	if known == nil || !known.Identity().Outbound { // a peer that we dialled can reach the handlers already
		if err := s.Env.Host.Admit(s.Identity().Peer); err != nil {
			return refuse(pb.ConnectionResponse_ERR_I_DONT_LIKE_YOU, err)
		}
	}
	if malformed == nil {
		malformed = n.check(request)
	}
	if malformed != nil {
		return refuse(pb.ConnectionResponse_ERR_INVALID_REQUEST, malformed)
	}
	if known == nil {
		s.SetToken(string(request.GetToken()))
		if err := s.Env.CheckGate(s.Identity()); err != nil {
			return refuse(pb.ConnectionResponse_ERR_I_DONT_LIKE_YOU, err)
		}
		if err := s.Conn.Reserve(); err != nil {
			return refuse(pb.ConnectionResponse_ERR_LIMIT, err)
		}
	}
	n.request = request
	n.joins, n.beganOn = known, request.GetBeganOn()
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
	s.agree(request.GetFeatures(), id)
	response := &pb.ConnectionResponse{
		Status: pb.ConnectionResponse_OK.Enum(), Muxer: s.peerTable.ID(n.muxer),
		Protos: s.responseTable(request), Instance: &s.Env.Instance, Features: optional(s.features), Session: optional(id),
	}
	if request.BeginsAt != nil {
		response.BeganOn = cmp.Or(known, s).beganOn()
	}
	return response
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
	case request.GetResumes() != 0 && len(request.GetStreamRequests()) > 0:
		return errors.New("a request that resumes a session has no stream requests")
	case len(request.GetStreamRequests()) > MaxEarlyData:
		return fmt.Errorf("more than %d stream requests", MaxEarlyData)
	}
	if err := wire.CheckToken(string(request.GetToken())); err != nil {
		return err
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
