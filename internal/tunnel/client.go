package tunnel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/session"
)

// warnEvery keeps a flood of datagrams that fail from flooding the log.
const warnEvery = 5 * time.Second

// A Client is the end of a tunnel that local programs connect to. If the server has
// restarted or timed out, it is dialled again for the next of them.
type Client struct {
	Node   *missive.Node
	Server missive.Addr
	Logger *slog.Logger
}

// Check asks the server whether this node may use its tunnel.
func (c *Client) Check(ctx context.Context) error {
	_, err := c.Node.Request(ctx, c.Server, helloProtocol, nil)
	if errors.Is(err, missive.ErrUnsupported) {
		return fmt.Errorf("%s serves no tunnel: %w", c.Server.ID(), err)
	}
	return err
}

// LeaveRelay waits for a direct path to a server of the first release, whose streams cannot move, or
// says why there is none. For any other it returns nil at once. Call it after Check.
func (c *Client) LeaveRelay(ctx context.Context) error {
	for _, s := range hostbridge.Of(c.Node).Sessions(c.Server.ID()) {
		if m, ok := s.(session.Mobile); ok && m.ID() == 0 {
			return c.Node.ConnectDirect(ctx, c.Server)
		}
	}
	return nil
}

// ForwardTCP passes on what l accepts, until ctx ends or l fails. It closes l.
func (c *Client) ForwardTCP(ctx context.Context, l net.Listener) error {
	var conns sync.WaitGroup
	defer conns.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = l.Close() }) // Accept reports it
	for {
		socket, err := l.Accept()
		if err != nil {
			return unlessDone(ctx, err)
		}
		conns.Go(func() {
			stream, err := c.Node.OpenStream(ctx, c.Server, StreamProtocol)
			if err == nil {
				err = splice(ctx, socket, stream)
			} else {
				reset(socket)
			}
			if unlessDone(ctx, err) != nil {
				orDefault(c.Logger).Warn("a connection broke", "from", socket.RemoteAddr(), "error", err)
			}
		})
	}
}

// ForwardUDP passes on what socket receives, and the replies, until ctx ends or the
// socket fails. It closes the socket.
func (c *Client) ForwardUDP(ctx context.Context, socket net.PacketConn) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = socket.Close() }) // ReadFrom reports it
	flows := newFlows()
	c.Node.Handle(replyProtocol, func(_ context.Context, m *missive.Message) error {
		if m.Peer() != c.Server.ID() || len(m.Data()) < flowHeader {
			return errNotAllowed
		}
		to := flows.source(binary.BigEndian.Uint32(m.Data()))
		if to == nil {
			return errors.New("no such flow")
		}
		_, err := socket.WriteTo(m.Data()[flowHeader:], to)
		return err
	})
	defer c.Node.Handle(replyProtocol, nil)
	var warned time.Time
	for buf := make([]byte, flowHeader+maxDatagram); ; {
		n, from, err := socket.ReadFrom(buf[flowHeader:])
		if err != nil {
			return unlessDone(ctx, err)
		}
		binary.BigEndian.PutUint32(buf, flows.number(from))
		err = c.Node.Send(ctx, c.Server, datagramProtocol, buf[:flowHeader+n], asDatagram...)
		if unlessDone(ctx, err) != nil && time.Since(warned) > warnEvery {
			warned = time.Now()
			orDefault(c.Logger).Warn("dropping datagrams", "error", err)
		}
	}
}

func unlessDone(ctx context.Context, err error) error {
	select {
	case <-ctx.Done():
		return nil
	default:
		return err
	}
}

// flows numbers the sources of datagrams. When full, it forgets the one longest silent.
type flows struct {
	mu      sync.Mutex
	last    uint32
	numbers *simplelru.LRU[string, uint32]
	sources map[uint32]net.Addr
}

func newFlows() *flows {
	// A restarted client does not pick up the flows of its last run.
	f := &flows{last: rand.Uint32(), sources: map[uint32]net.Addr{}}
	f.numbers, _ = simplelru.NewLRU(maxFlows, func(_ string, n uint32) { delete(f.sources, n) }) // fails only for a size below 1
	return f
}

func (f *flows) number(source net.Addr) uint32 {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := source.String()
	n, known := f.numbers.Get(name)
	if !known {
		f.last++
		n = f.last
		f.sources[f.last] = source
		f.numbers.Add(name, n)
	}
	return n
}

func (f *flows) source(number uint32) net.Addr {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.sources[number]
}
