package stack

import (
	"context"
	"io"

	"github.com/missive/missive"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/udp"
)

// Missive is Missive with default options, over UDP unless told otherwise.
type Missive struct {
	TCP      bool
	NodeSend bool // send messages through Node.Send rather than on a channel
	UDP      udp.Config
	Layers   []route.Layer
	Host     Host
}

// DiscardProtocol is for requests that a Missive server answers with an empty reply.
const DiscardProtocol = "/bench/discard/1"

func (m Missive) config() missive.Config {
	config := missive.Config{Layers: m.Layers}
	if limit := m.Host.MaxReceiveBuffer; limit > 0 {
		m.UDP.Network = &cappedNetwork{limit: limit}
	}
	if m.UDP != (udp.Config{}) {
		config.Transports = []route.Transport{udp.New(m.UDP)}
	}
	return config
}

// Listen implements [Stack]. The server listens on one transport, so that the
// dialer cannot pick the other.
func (m Missive) Listen(sink *Sink) (Server, error) {
	config := m.config()
	config.Listen = []string{"/ip4/" + m.Host.ip() + "/udp/0/noise"}
	if m.TCP {
		config.Listen = []string{"/ip4/" + m.Host.ip() + "/tcp/0"}
	}
	node, err := missive.New(config)
	if err != nil {
		return Server{}, err
	}
	node.Handle(messageProtocol, sink.countMessage)
	node.Handle(DiscardProtocol, func(_ context.Context, m *missive.Message) error { return m.Reply(nil) })
	node.Handle(requestProtocol, func(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) })
	node.HandleStream(streamProtocol, func(_ context.Context, s *missive.Stream) error { return sink.drain(s) })
	return Server{
		Addr:        node.Addr().String(),
		Close:       node.Close,
		Peers:       func() int { return len(node.Stats().Conns) },
		Subscribers: func() []Send { return sendsToPeers(node) },
	}, nil
}

func (s *Sink) countMessage(_ context.Context, m *missive.Message) error {
	s.Count(m.Data())
	return nil
}

func sendsToPeers(node *missive.Node) []Send {
	var sends []Send
	for _, conn := range node.Stats().Conns {
		to := missive.AddrOf(conn.Peer)
		sends = append(sends, func(data []byte) error {
			return node.Send(context.Background(), to, messageProtocol, data, missive.Unreliable)
		})
	}
	return sends
}

// NewClient implements [Stack].
func (m Missive) NewClient(addr string) (io.Closer, error) {
	server, err := missive.ParseAddr(addr)
	if err != nil {
		return nil, err
	}
	node, err := missive.New(m.config())
	if err != nil {
		return nil, err
	}
	return &missiveClient{closers{node.Close}, node, server, m.NodeSend}, nil
}

type missiveClient struct {
	closers
	node     *missive.Node
	server   missive.Addr
	nodeSend bool
}

func (c *missiveClient) Messages(ctx context.Context) (Send, error) {
	return c.messagesTo(ctx, c.server)
}

func (c *missiveClient) MessagesTo(ctx context.Context, addr string) (Send, error) {
	to, err := missive.ParseAddr(addr)
	if err != nil {
		return nil, err
	}
	if err := c.node.Connect(ctx, to); err != nil {
		return nil, err
	}
	return c.messagesTo(ctx, to)
}

func (c *missiveClient) messagesTo(ctx context.Context, to missive.Addr) (Send, error) {
	if c.nodeSend {
		return func(data []byte) error { return c.node.Send(ctx, to, messageProtocol, data) }, nil
	}
	channel, err := c.node.OpenChannel(ctx, to, messageProtocol)
	return func(data []byte) error { return channel.Send(ctx, data) }, err
}

func (c *missiveClient) Subscribe(ctx context.Context, sink *Sink) error {
	c.node.Handle(messageProtocol, sink.countMessage)
	return c.node.Connect(ctx, c.server)
}

func (c *missiveClient) Requests(ctx context.Context) (Request, error) {
	return func(data []byte) ([]byte, error) { return c.node.Request(ctx, c.server, requestProtocol, data) }, nil
}

func (c *missiveClient) Stream(ctx context.Context) (Send, error) {
	s, err := c.node.OpenStream(ctx, c.server, streamProtocol)
	if err != nil {
		return nil, err
	}
	c.add(s.Close)
	return writeTo(s), nil
}
