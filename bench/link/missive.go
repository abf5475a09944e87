package link

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// On a simulated host, loopback stands for the host's own address.
const (
	udpAddr = "/ip4/127.0.0.1/udp/0/noise"
	tcpAddr = "/ip4/127.0.0.1/tcp/0"
)

const (
	bulkProtocol    = "/link/bulk/1"
	messageProtocol = "/link/message/1"
	requestProtocol = "/link/request/1"
)

type missiveStack struct {
	listen            string
	onSend, onRequest []missive.Option
}

type missiveFlow struct {
	missiveStack
	client, server *missive.Node
}

func (m missiveStack) open(_ context.Context, from, to *missivetest.Host, r receiver) (flow, error) {
	server, err := missive.New(missive.Config{Network: to, Listen: []string{m.listen}})
	if err != nil {
		return nil, err
	}
	server.HandleStream(bulkProtocol, func(_ context.Context, s *missive.Stream) error {
		_, err := io.Copy(r.stream, s)
		return err
	})
	server.Handle(messageProtocol, func(_ context.Context, m *missive.Message) error {
		r.message(m.Data())
		return nil
	})
	server.Handle(requestProtocol, func(_ context.Context, m *missive.Message) error {
		return m.Reply(m.Data())
	}, missive.ReplaySafe)

	client, err := missive.New(missive.Config{Network: from})
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	return &missiveFlow{m, client, server}, nil
}

func (f *missiveFlow) stream(ctx context.Context) (io.Writer, error) {
	return f.client.OpenStream(ctx, f.server.Addr(), bulkProtocol)
}

func (f *missiveFlow) send(ctx context.Context, data []byte) error {
	return f.client.Send(ctx, f.server.Addr(), messageProtocol, data, f.onSend...)
}

func (f *missiveFlow) request(ctx context.Context, data []byte) error {
	reply, err := f.client.Request(ctx, f.server.Addr(), requestProtocol, data, f.onRequest...)
	return checkEcho(data, reply, err)
}

// acquaint leaves the client knowing the server, but with no connection to it.
func (f *missiveFlow) acquaint(ctx context.Context) error {
	if err := f.request(ctx, nil); err != nil {
		return err
	}
	defer time.Sleep(time.Second) // for the goodbye to arrive
	return f.client.Disconnect(f.server.ID())
}

func (f *missiveFlow) Close() error { return errors.Join(f.client.Close(), f.server.Close()) }
