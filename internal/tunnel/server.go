package tunnel

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/route"
)

const dialTimeout = 10 * time.Second

// Peers are told no more than this. The cause may name hosts behind the tunnel.
var (
	errNotAllowed = errors.New("this peer may not use the tunnel")
	errTarget     = errors.New("the tunnel cannot reach its target")
)

// A Server is the end of a tunnel that reaches the target. No peer can choose another target.
type Server struct {
	// Target is a host:port.
	Target   string
	TCP, UDP bool
	// Allow is who may use the tunnel. There is no way to allow everyone.
	Allow []peer.ID
	// Network is where the target is; nil is the operating system's.
	Network route.Network
	Logger  *slog.Logger

	node    *missive.Node
	ctx     context.Context
	readers sync.WaitGroup

	mu    sync.Mutex
	flows map[flowID]net.Conn
	full  bool // and that has been logged
}

type flowID struct {
	peer   peer.ID
	number [flowHeader]byte
}

// Start serves the tunnel on a node until stop is called.
func (s *Server) Start(node *missive.Node) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	s.node = node
	s.ctx = ctx
	s.flows = map[flowID]net.Conn{}
	s.Network = osnet.Or(s.Network)
	s.Logger = orDefault(s.Logger)
	node.Handle(helloProtocol, func(_ context.Context, m *missive.Message) error { return s.check(m.Peer()) })
	if s.TCP {
		node.HandleStream(StreamProtocol, s.serveStream)
	}
	if s.UDP {
		node.Handle(datagramProtocol, s.serveDatagram)
	}
	return func() {
		s.mu.Lock()
		cancel()
		for _, socket := range s.flows {
			_ = socket.Close() // ends its reader
		}
		s.mu.Unlock()
		s.readers.Wait()
	}
}

// check is needed beside Config.Admit, which is not asked about peers that the node
// dialled, such as its relays.
func (s *Server) check(id peer.ID) error {
	if !slices.Contains(s.Allow, id) {
		return errNotAllowed
	}
	return nil
}

func (s *Server) dial(network string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.ctx, dialTimeout)
	defer cancel()
	socket, err := s.Network.DialContext(ctx, network, s.Target)
	if err != nil {
		s.Logger.Warn("cannot reach the target", "error", err)
		return nil, errTarget
	}
	return socket, nil
}

func (s *Server) serveStream(_ context.Context, stream *missive.Stream) error {
	if err := s.check(stream.Peer()); err != nil {
		return err
	}
	socket, err := s.dial("tcp")
	if err != nil {
		return err
	}
	if err := splice(s.ctx, socket, stream); err != nil {
		s.Logger.Debug("a connection broke", "peer", stream.Peer(), "error", err)
	}
	return nil
}

func (s *Server) serveDatagram(_ context.Context, m *missive.Message) error {
	if err := s.check(m.Peer()); err != nil {
		return err
	}
	data := m.Data()
	if len(data) < flowHeader {
		return errors.New("a datagram without a flow")
	}
	socket, err := s.flow(flowID{m.Peer(), [flowHeader]byte(data)})
	if err != nil {
		return err
	}
	_ = socket.SetReadDeadline(time.Now().Add(flowIdle))
	if _, err := socket.Write(data[flowHeader:]); err != nil {
		s.Logger.Debug("a datagram did not reach the target", "error", err)
		return errTarget
	}
	return nil
}

// flow returns the socket of a flow. Each has its own, so the target tells them apart.
func (s *Server) flow(id flowID) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if socket := s.flows[id]; socket != nil {
		return socket, nil
	}
	if s.ctx.Err() != nil {
		return nil, missive.ErrClosed
	}
	wasFull := s.full
	s.full = len(s.flows) >= maxFlows
	if s.full {
		if !wasFull {
			s.Logger.Warn("dropping the datagrams of new UDP flows", "limit", maxFlows)
		}
		return nil, fmt.Errorf("%w: %d flows", missive.ErrLimit, maxFlows)
	}
	socket, err := s.dial("udp")
	if err != nil {
		return nil, err
	}
	s.flows[id] = socket
	s.readers.Go(func() { s.sendReplies(id, socket) })
	return socket, nil
}

func (s *Server) sendReplies(id flowID, socket net.Conn) {
	buf := make([]byte, flowHeader+maxDatagram)
	copy(buf, id.number[:])
	for {
		n, err := socket.Read(buf[flowHeader:])
		if err == nil {
			_ = socket.SetReadDeadline(time.Now().Add(flowIdle))
			err = s.node.Send(s.ctx, missive.AddrOf(id.peer), replyProtocol, buf[:flowHeader+n], asDatagram...)
		}
		if err != nil {
			if !errors.Is(err, os.ErrDeadlineExceeded) && s.ctx.Err() == nil {
				s.Logger.Debug("a UDP flow ended", "peer", id.peer, "error", err)
			}
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.flows, id)
	_ = socket.Close() // the flow's next datagram opens another
}
