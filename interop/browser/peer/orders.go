package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/missive/missive"
)

// An order has the node call the client that gives it.
type order struct {
	Do       string // send, request, stream, tick or kick
	Protocol string
	Options  []string
	Count    int // of messages, each of which begins with its number
	Size     int
	Timeout  int // in ms

	node *missive.Node
	to   missive.Addr
}

var options = map[string]missive.Option{
	"unreliable": missive.Unreliable,
	"unordered":  missive.Unordered,
	"latest":     missive.Latest,
	"redundant":  missive.Redundant,
}

// serveOrders answers each order when it is carried out, with any error.
func serveOrders(node *missive.Node) {
	node.Handle("/order", func(ctx context.Context, m *missive.Message) error {
		o := order{Count: 1, Timeout: 120_000, node: node, to: missive.AddrOf(m.Peer())}
		if err := json.Unmarshal(m.Data(), &o); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, time.Duration(o.Timeout)*time.Millisecond)
		defer cancel()
		if err := o.carryOut(ctx); err != nil {
			return err
		}
		return m.Reply([]byte("done"))
	})
}

func (o order) carryOut(ctx context.Context) error {
	var chosen []missive.Option
	for _, name := range o.Options {
		chosen = append(chosen, options[name])
	}
	ticks := time.Tick(time.Second / 60)
	for i := range o.Count {
		data := fmt.Appendf(nil, "%-*d", min(o.Size, 64), i)
		data = append(data, bytes.Repeat([]byte{' '}, max(0, o.Size-len(data)))...)
		var err error
		switch o.Do {
		case "send":
			err = o.node.Send(ctx, o.to, o.Protocol, data, chosen...)
		case "tick":
			<-ticks
			err = o.node.Send(ctx, o.to, o.Protocol, fmt.Appendf(nil, "%-*d", o.Size, time.Now().UnixMicro()), chosen...)
		case "request":
			err = wantEcho(data)(o.node.Request(ctx, o.to, o.Protocol, data, chosen...))
		case "stream":
			err = wantEcho(data)(o.stream(ctx, data))
		case "kick":
			return o.node.Kick(o.to.ID(), "as ordered")
		default:
			err = fmt.Errorf("no such order: %q", o.Do)
		}
		if err != nil {
			return err
		}
	}
	return o.node.Flush(ctx, o.to.ID())
}

func (o order) stream(ctx context.Context, data []byte) ([]byte, error) {
	s, err := o.node.OpenStream(ctx, o.to, o.Protocol)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	written := make(chan error, 1)
	go func() {
		_, err := s.Write(data)
		written <- errors.Join(err, s.CloseWrite())
	}()
	echo, err := io.ReadAll(s)
	return echo, errors.Join(err, <-written)
}

func wantEcho(sent []byte) func([]byte, error) error {
	return func(echo []byte, err error) error {
		if err == nil && !bytes.Equal(echo, sent) {
			return fmt.Errorf("sent %d bytes, and got %d others", len(sent), len(echo))
		}
		return err
	}
}
