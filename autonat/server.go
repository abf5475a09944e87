package autonat

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/autonatv2/pb"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/wire/delimited"
)

const (
	maxDialBacks = 128 // at once
	// A source may ask sourceBurst times at once, and then once in each sourceInterval.
	sourceBurst, sourceInterval = 16, 2 * time.Second
	maxSources                  = 4096
	dialTime                    = 3 * time.Second
)

// Serve makes a node dial back the peers that ask, until it closes. It dials only the IP address that a
// request comes from, so nobody can aim it at another host. Requests beyond 128 at once, or for one source
// beyond 16 and then one in two seconds, are refused and counted in the node's Stats as autonat_limit.
func Serve(node *missive.Node) {
	s := &server{node: hostbridge.Of(node)}
	s.sources, _ = simplelru.NewLRU[netip.Prefix, *rate.Limiter](maxSources, nil) // fails only for a size below 1
	node.HandleStream(requestProtocol, s.serve)
}

type server struct {
	node hostbridge.Node

	mu      sync.Mutex
	dialing int
	sources *simplelru.LRU[netip.Prefix, *rate.Limiter]
}

func (s *server) serve(ctx context.Context, stream *missive.Stream) error {
	ctx, cancel := context.WithTimeout(ctx, exchangeTime)
	defer cancel()
	defer resetAfter(ctx, stream)()
	var m pb.Message
	if err := delimited.ReadNext(stream, &m, maxMessage); err != nil {
		return err
	}
	response := s.answer(ctx, stream.Peer(), m.GetDialRequest())
	return delimited.Write(stream, &pb.Message{Msg: &pb.Message_DialResponse{DialResponse: response}})
}

func (s *server) answer(ctx context.Context, id peer.ID, request *pb.DialRequest) *pb.DialResponse {
	index, addr := s.choose(id, request.GetAddrs())
	if addr == nil {
		return &pb.DialResponse{Status: pb.DialResponse_E_DIAL_REFUSED}
	}
	if !s.begin(netaddr.Source(addr)) {
		s.node.Drop(drop.AutoNATLimit)
		return &pb.DialResponse{Status: pb.DialResponse_E_REQUEST_REJECTED}
	}
	defer s.end()
	status, err := s.dialBack(ctx, missive.AddrOf(id, addr), request.GetNonce())
	if err != nil {
		s.node.Logger().Debug("a dial back failed", "peer", id, "error", err)
	}
	if status == pb.DialStatus_UNUSED {
		return &pb.DialResponse{Status: pb.DialResponse_E_INTERNAL_ERROR}
	}
	return &pb.DialResponse{Status: pb.DialResponse_OK, AddrIdx: uint32(index), DialStatus: status}
}

// choose returns the first address that is at the peer's own host and that the gater passes, or nil. That host is
// unknown if the peer comes through a relay, or by WebSocket and so perhaps through a proxy.
func (s *server) choose(id peer.ID, addrs [][]byte) (int, ma.Multiaddr) {
	session := s.node.Direct(id)
	if session == nil {
		return 0, nil
	}
	remote := session.Stats().Remote
	if !isPlain(remote) {
		return 0, nil
	}
	from, _ := netaddr.IP(remote)
	for i, b := range addrs {
		addr, _ := ma.NewMultiaddrBytes(b) // a malformed one has no IP address
		if ip, _ := netaddr.IP(addr); ip == from && isPlain(addr) && s.node.MayDial(id, addr) {
			return i, addr
		}
	}
	return 0, nil
}

// isPlain reports whether addr is an IP address and a port for native UDP, QUIC or TCP.
func isPlain(addr ma.Multiaddr) bool {
	_, hasIP := netaddr.IP(addr)
	return hasIP && (netaddr.IsQUIC(addr) || netaddr.IsNative(addr) || netaddr.IsHostPort(addr, ma.P_TCP))
}

func (s *server) begin(source netip.Prefix) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	limiter, known := s.sources.Get(source)
	if !known {
		limiter = rate.NewLimiter(rate.Every(sourceInterval), sourceBurst)
		s.sources.Add(source, limiter)
	}
	if s.dialing == maxDialBacks || !limiter.Allow() {
		return false
	}
	s.dialing++
	return true
}

func (s *server) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dialing--
}

// dialBack uses a node of its own, whose sockets no NAT has seen and which knows no other way to the peer.
func (s *server) dialBack(ctx context.Context, to missive.Addr, nonce uint64) (pb.DialStatus, error) {
	dialer, err := missive.New(missive.Config{
		Network: s.node.Network(), NoHolePunching: true, Table: missive.PrivateTable,
		Limits: missive.Limits{HandshakeTimeout: dialTime, CloseTimeout: time.Second},
	})
	if err != nil {
		return pb.DialStatus_UNUSED, err
	}
	defer dialer.Close() // the answer says what was delivered
	if err := dialer.Connect(ctx, to); err != nil {
		return pb.DialStatus_E_DIAL_ERROR, err
	}
	if err := sendNonce(ctx, dialer, to, nonce); err != nil {
		return pb.DialStatus_E_DIAL_BACK_ERROR, fmt.Errorf("send the nonce: %w", err)
	}
	return pb.DialStatus_OK, nil
}

func sendNonce(ctx context.Context, dialer *missive.Node, to missive.Addr, nonce uint64) error {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	stream, err := dialer.OpenStream(ctx, to, dialBackProtocol)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer resetAfter(ctx, stream)()
	if err := delimited.Write(stream, &pb.DialBack{Nonce: nonce}); err != nil {
		return err
	}
	// Go-libp2p resets the stream as soon as it has answered, and over QUIC that may overtake all it has said.
	if err := delimited.Read(stream, new(pb.DialBackResponse)); !errors.Is(err, missive.ErrReset) || ctx.Err() != nil {
		return err
	}
	return nil
}
