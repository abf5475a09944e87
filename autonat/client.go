package autonat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/p2p/protocol/autonatv2/pb"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/errgroup"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/delimited"
)

// maxCandidates is within the twelve requests a minute that go-libp2p takes of a peer.
const maxCandidates = 8

// A Result says whether a stranger got through to the node at an address. That makes the
// address public if the peer that was asked is on the Internet, and not on the node's own network.
type Result struct {
	Addr      ma.Multiaddr
	Reachable bool
}

// A Client asks peers about one node's addresses. It is safe for concurrent use.
type Client struct {
	node *missive.Node

	mu      sync.Mutex
	arrived map[uint64]*atomic.Bool // for the nonce of each request under way
}

// NewClient returns a node's client. It takes over from any earlier one.
func NewClient(node *missive.Node) *Client {
	c := &Client{node: node, arrived: map[uint64]*atomic.Bool{}}
	node.HandleStream(dialBackProtocol, c.serveDialBack)
	return c
}

// Check has a peer that serves AutoNAT, such as a relay, dial each of the node's UDP, TCP and QUIC ports at
// the IP address where it sees the node. It leaves out what the peer cannot dial, and fails if that is all.
func (c *Client) Check(ctx context.Context, server missive.Addr) ([]Result, error) {
	results, err := c.check(ctx, server)
	if err != nil {
		return nil, fmt.Errorf("ask %s which addresses are public: %w", server.ID(), err)
	}
	return results, nil
}

func (c *Client) check(ctx context.Context, at missive.Addr) ([]Result, error) {
	if err := c.node.Connect(ctx, at); err != nil {
		return nil, err
	}
	host := hostbridge.Of(c.node)
	server := host.Direct(at.ID())
	if server == nil {
		return nil, errors.New("it cannot see this node's IP address, as by a relay")
	}
	info, err := host.Identify(ctx, server)
	if err != nil {
		return nil, err
	}
	if !isPlain(info.ObservedAddr) {
		return nil, errors.New("it cannot see this node's IP address, as by WebSocket")
	}
	listening, _ := host.DirectAddrs()
	addrs := candidates(info.ObservedAddr, host.FilterAddrs(slices.Concat(host.KnownAddrs(), guesses(info.ObservedAddr, listening))))
	if len(addrs) == 0 {
		return nil, fmt.Errorf("this node listens at no port that could be reached at %v", info.ObservedAddr[:1])
	}
	results := make([]Result, len(addrs))
	asking, ctx := errgroup.WithContext(ctx)
	if server.Identity().Libp2p {
		asking.SetLimit(1) // it would serve one request on the connection that it has made for another
	}
	for i, addr := range addrs {
		asking.Go(func() (err error) {
			results[i], err = c.ask(ctx, server, addr)
			return err
		})
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	results = slices.DeleteFunc(results, func(r Result) bool { return r.Addr == nil })
	if len(results) == 0 {
		return nil, fmt.Errorf("it dials none of %v", addrs)
	}
	return results, nil
}

// guesses returns each listener's own port at the observed host, as when one is forwarded by hand or
// a cloud translates the address.
func guesses(observed ma.Multiaddr, listening []ma.Multiaddr) (addrs []ma.Multiaddr) {
	host, _ := netaddr.IP(observed)
	for _, addr := range listening {
		if ip, ok := netaddr.IP(addr); ok && ip.Is4() == host.Is4() && !ip.IsLoopback() {
			addrs = append(addrs, slices.Concat(observed[:1], addr[1:]))
		}
	}
	return addrs
}

// candidates returns those of the node's addresses that are at the observed host. A name is taken to be.
func candidates(observed ma.Multiaddr, own []ma.Multiaddr) (addrs []ma.Multiaddr) {
	host, _ := netaddr.IP(observed)
	for _, addr := range own {
		if len(addr) > 0 && slices.Contains([]int{ma.P_DNS, ma.P_DNS4, ma.P_DNS6}, addr[0].Code()) {
			addr = slices.Concat(observed[:1], addr[1:])
		}
		if ip, _ := netaddr.IP(addr); ip == host && isPlain(addr) && len(addrs) < maxCandidates && !slices.ContainsFunc(addrs, addr.Equal) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// ask returns the zero Result if the server does not dial such addresses.
func (c *Client) ask(ctx context.Context, server session.Session, addr ma.Multiaddr) (Result, error) {
	nonce, arrived := rand.Uint64(), new(atomic.Bool)
	defer c.expect(nonce, arrived)()
	response, err := c.exchange(ctx, server, &pb.DialRequest{Addrs: [][]byte{addr.Bytes()}, Nonce: nonce})
	if err != nil {
		return Result{}, err
	}
	switch status, dialled := response.GetStatus(), response.GetDialStatus(); {
	case status == pb.DialResponse_E_DIAL_REFUSED:
		return Result{}, nil
	case status == pb.DialResponse_E_REQUEST_REJECTED:
		return Result{}, fmt.Errorf("it is %w of requests", missive.ErrLimit)
	case status != pb.DialResponse_OK:
		return Result{}, fmt.Errorf("it answers %v", status)
	case dialled == pb.DialStatus_E_DIAL_ERROR:
		return Result{Addr: addr}, nil
	// The second is a handshake that succeeded, with a dialer that we did not admit.
	case dialled == pb.DialStatus_OK && arrived.Load(), dialled == pb.DialStatus_E_DIAL_BACK_ERROR:
		return Result{addr, true}, nil
	default:
		return Result{}, fmt.Errorf("it answers %v, but has not dialled %v", dialled, addr)
	}
}

func (c *Client) exchange(ctx context.Context, server session.Session, request *pb.DialRequest) (*pb.DialResponse, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, exchangeTime, missive.ErrTimeout)
	defer cancel()
	stream, err := server.OpenStream(ctx, session.Offer{Protocol: requestProtocol}, session.Terms{Require: session.Default})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	defer resetAfter(ctx, stream)()
	var answer pb.Message
	err = delimited.Write(stream, &pb.Message{Msg: &pb.Message_DialRequest{DialRequest: request}})
	if err == nil {
		err = delimited.ReadNext(stream, &answer, maxMessage)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	if answer.GetDialResponse() == nil { // a server asks for data first only to dial another host
		return nil, errors.New("it no longer sees this node at that IP address")
	}
	return answer.GetDialResponse(), nil
}

func (c *Client) expect(nonce uint64, arrived *atomic.Bool) (forget func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.arrived[nonce] = arrived
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.arrived, nonce)
	}
}

func (c *Client) serveDialBack(ctx context.Context, stream *missive.Stream) error {
	ctx, cancel := context.WithTimeout(ctx, exchangeTime)
	defer cancel()
	defer resetAfter(ctx, stream)()
	var m pb.DialBack
	if err := delimited.Read(stream, &m); err != nil {
		return err
	}
	c.mu.Lock()
	arrived := c.arrived[m.GetNonce()]
	c.mu.Unlock()
	if arrived == nil {
		return errors.New("nobody waits for that nonce")
	}
	arrived.Store(true)
	return delimited.Write(stream, new(pb.DialBackResponse))
}
