package stack

import (
	"context"
	"errors"
	"io"
	"time"

	natsd "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// NATS is core NATS over TLS. Its server is the broker and a subscriber, so a
// message crosses two connections, as it does in use.
type NATS struct{}

func connectNATS(addr string, opened *closers) (*nats.Conn, error) {
	config, err := sharedTLS()
	if err != nil {
		return nil, err
	}
	conn, err := nats.Connect(addr, nats.Secure(config), nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	opened.add(func() error { conn.Close(); return nil })
	return conn, nil
}

// Listen implements [Stack].
func (NATS) Listen(sink *Sink) (Server, error) {
	config, err := sharedTLS()
	if err != nil {
		return Server{}, err
	}
	broker, err := natsd.NewServer(&natsd.Options{
		Host: "127.0.0.1", Port: natsd.RANDOM_PORT, NoLog: true, NoSigs: true,
		TLSConfig: config, TLSTimeout: 10,
		MaxPending: 1 << 30, // or a subscriber that falls behind is cut off
	})
	if err != nil {
		return Server{}, err
	}
	broker.Start()
	opened := closers{func() error { broker.Shutdown(); return nil }}
	if err := subscribeNATS(broker, sink, &opened); err != nil {
		return Server{}, errors.Join(err, opened.Close())
	}
	return Server{Addr: broker.ClientURL(), Close: opened.Close}, nil
}

func subscribeNATS(broker *natsd.Server, sink *Sink, opened *closers) error {
	if !broker.ReadyForConnections(10 * time.Second) {
		return errors.New("the NATS broker did not start")
	}
	conn, err := connectNATS(broker.ClientURL(), opened)
	if err != nil {
		return err
	}
	for subject, handle := range map[string]nats.MsgHandler{
		"count": func(m *nats.Msg) { sink.Count(m.Data) },
		"echo":  func(m *nats.Msg) { _ = m.Respond(m.Data) }, // unanswered, the request fails
	} {
		subscription, err := conn.Subscribe(subject, handle)
		if err != nil {
			return err
		}
		if err := subscription.SetPendingLimits(-1, -1); err != nil {
			return err
		}
	}
	return conn.Flush()
}

// NewClient implements [Stack].
func (NATS) NewClient(addr string) (io.Closer, error) { return &natsClient{addr: addr}, nil }

type natsClient struct {
	closers
	addr string
}

func (c *natsClient) Messages(context.Context) (Send, error) {
	conn, err := connectNATS(c.addr, &c.closers)
	return func(data []byte) error { return conn.Publish("count", data) }, err
}

func (c *natsClient) Requests(ctx context.Context) (Request, error) {
	conn, err := connectNATS(c.addr, &c.closers)
	return func(data []byte) ([]byte, error) {
		reply, err := conn.RequestWithContext(ctx, "echo", data)
		if err != nil {
			return nil, err
		}
		return reply.Data, nil
	}, err
}
