// Package stack puts each measured networking stack behind one interface.
//
// A server counts the one-way payload that reaches it, and echoes requests.
// A client is a [Messenger], a [Requester], a [Streamer], or several of them.
// Nothing binds or dials beyond loopback, unless it is given a [Host].
package stack

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/missive/missive/bench/internal/selfsigned"
)

const (
	loopback = "127.0.0.1:0"

	// maxDatagram is what fits an Ethernet frame. Loopback would carry 64 KiB.
	maxDatagram = 1452

	// socketBuffer is what quic-go asks of the kernel, and so what every stack
	// that leaves the choice to us is given.
	socketBuffer = 7 << 20
)

var sharedTLS = sync.OnceValues(func() (*tls.Config, error) { return selfsigned.TLS("bench") })

// A Stack is one library, set up in one way.
type Stack interface {
	Listen(sink *Sink) (Server, error)

	// NewClient prepares a client with an identity of its own. It does not
	// connect until it is used.
	NewClient(addr string) (io.Closer, error)
}

// A Server is the receiving end.
type Server struct {
	Addr  string
	Close func() error
	Peers func() int // how many are connected; nil if the stack cannot say

	// Subscribers returns, for each connected [Subscriber], a way to send it an
	// unreliable message. It is nil if the stack has none.
	Subscribers func() []Send
}

// A Messenger sends one-way messages. One goroutine calls the returned function.
type Messenger interface {
	Messages(ctx context.Context) (Send, error)
}

// A Spreader is a [Messenger] that can connect to further servers.
type Spreader interface {
	MessagesTo(ctx context.Context, addr string) (Send, error)
}

// A Subscriber connects, and from then on counts what the server sends it.
type Subscriber interface {
	Subscribe(ctx context.Context, sink *Sink) error
}

// A Requester makes requests. Any number of goroutines call the returned function.
type Requester interface {
	Requests(ctx context.Context) (Request, error)
}

// A Streamer sends bytes that need no boundaries. One goroutine calls the
// returned function.
type Streamer interface {
	Stream(ctx context.Context) (Send, error)
}

// Send sends data, which the caller never changes.
type Send func(data []byte) error

// Request sends data and returns the reply, which is the caller's to keep.
type Request func(data []byte) ([]byte, error)

// A Sink counts the payload that has been received.
type Sink struct {
	_     [64]byte // a cache line of its own, or senders would feel each count
	bytes atomic.Int64
	_     [64]byte
}

// Count notes the arrival of data.
func (s *Sink) Count(data []byte) { s.bytes.Add(int64(len(data))) }

// Bytes returns how much has arrived.
func (s *Sink) Bytes() int64 { return s.bytes.Load() }

// drain counts what each read returns, until the stream ends.
func (s *Sink) drain(r io.Reader) error {
	buf := make([]byte, 64<<10)
	for {
		n, err := r.Read(buf)
		s.Count(buf[:n])
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// writeTo sends with one Write for each call.
func writeTo(w io.Writer) Send {
	return func(data []byte) error {
		_, err := w.Write(data)
		return err
	}
}

// serve handles what accept returns, each in a goroutine, until accept fails.
// A connection's error needs no report here: its client sees it too, or the run
// fails because nothing arrives.
func serve[C any](accept func() (C, error), handle func(C) error) {
	for {
		conn, err := accept()
		if err != nil {
			return
		}
		go func() { _ = handle(conn) }()
	}
}

// closers is what a client has opened. Closing it undoes that, last first.
type closers []func() error

func (c *closers) add(close func() error) { *c = append(*c, close) }

func (c *closers) Close() error {
	var errs []error
	for _, close := range slices.Backward(*c) {
		errs = append(errs, close())
	}
	return errors.Join(errs...)
}
