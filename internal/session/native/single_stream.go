package native

// After its ConnectionResponse a SINGLE_STREAM connection carries frames: from the
// responder first a StreamHeader, or an empty frame if it serves none of what was
// offered; then each side's bytes. An empty frame ends those, and a second says that its
// sender reads no more. Hanging up before the peer has sent that could destroy our data.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/base/stream"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

const (
	// A closed stream waits so long for the peer to finish with it, and discards so much.
	singleLinger = 30 * time.Second
	maxDiscarded = 1 << 20
	maxAnswer    = 4 << 10
)

// A finState is how far the empty frame that ends our bytes has come. One that CloseWrite could
// not send is left to Close.
//
//	finUnsent ◀──▶ finSending ──▶ finSent
type finState uint8

const (
	finUnsent finState = iota
	finSending
	finSent
)

// A single drives the stream of a SINGLE_STREAM connection, over a pipe of frames. A pipe's
// Close never fails, nor do its deadlines until then.
type single struct {
	conn     session.BaseStream
	session  *Session
	pipe     net.Conn
	maxFrame int

	mu sync.Mutex
	// The user's read deadline passes to the pipe once the stream is accepted.
	readDeadline time.Time
	payload      bytes.Reader
	finReceived  bool
	fin          finState
}

func newSingle(s *Session, chain *route.Chain, protocol string) *single {
	st := &single{session: s, maxFrame: chain.Context().MTU(), pipe: chain.Pipe()}
	st.conn.Init(s, protocol, &st.mu, st)
	s.Conn.OnClose(func(error) { go st.markDone() }) // the stream's lock is taken before the connection's
	return st
}

func (st *single) markDone() {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.conn.MarkDone()
}

func (st *single) serve(options []option) {
	defer st.conn.Close()
	env := st.session.Env
	var h *session.Handler
	i := slices.IndexFunc(options, func(o option) bool {
		h = env.Handlers.Named(o.protocol).Handler()
		return h != nil && h.Stream != nil && st.session.chain.Context().Provided().Has(h.Demand)
	})
	if i < 0 {
		st.accept("") // so that Close sends the empty frame, and waits for the peer's
		return
	}
	st.payload.Reset(options[i].GetInitialPayload())
	st.accept(options[i].protocol)
	answer, err := proto.Marshal(&pb.StreamHeader{Protocol: options[i].answer(options), IsResponse: new(true)})
	if err == nil {
		_, err = st.pipe.Write(answer)
	}
	if err == nil {
		err = st.runHandler(h)
	}
	if err != nil {
		st.hangUp(fault.ErrReset)
	}
}

func (st *single) runHandler(h *session.Handler) error {
	env := st.session.Env
	ctx, cancel := context.WithCancel(env.Context)
	defer cancel()
	done := env.Host.ServeSingle(st.session, func(cause error) {
		cancel()
		st.hangUp(cause)
	})
	defer done()
	return env.HandleStream(ctx, h, &st.conn)
}

func (st *single) readAnswer(offer session.Offer) {
	// The connection has no heartbeat, so nothing else would notice a peer that stalls.
	limit := st.session.Env.Router.Limits().HandshakeTimeout
	_ = st.pipe.SetReadDeadline(time.Now().Add(limit))
	buf := make([]byte, maxAnswer)
	n, err := st.pipe.Read(buf)
	var header pb.StreamHeader
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		st.hangUp(fmt.Errorf("handshake: %w (%v)", route.ErrTimeout, limit))
	case err != nil:
		st.hangUp(resetIfClosed(err))
	case n == 0:
		st.hangUp(fmt.Errorf("%w: %s", fault.ErrUnsupported, offer.Protocol))
	case proto.Unmarshal(buf[:n], &header) != nil || !header.GetIsResponse():
		st.hangUp(fmt.Errorf("%w: no stream header", route.ErrMalformed))
	default:
		st.accept(chosenOf(offer, header.GetProtocol()))
	}
}

func (st *single) accept(protocol string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.conn.Accept(protocol)
	_ = st.pipe.SetReadDeadline(st.readDeadline)
}

// hangUp closes the connection, and makes cause the result of every call.
func (st *single) hangUp(cause error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.conn.Fail(cause)
	_ = st.pipe.Close()
}

// OnReset has no way to send the code.
func (st *single) OnReset(uint32) {
	st.conn.Fail(fault.ErrReset)
	_ = st.pipe.Close()
}

// resetIfClosed turns the pipe's error into the stream's.
func resetIfClosed(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, route.ErrPeerClosed) {
		return fault.PeerReset(0)
	}
	return err
}

func (st *single) PassReadDeadline(t time.Time) error {
	st.readDeadline = t
	if !st.conn.IsAccepted() {
		return nil
	}
	return st.pipe.SetReadDeadline(t)
}

func (st *single) PassWriteDeadline(t time.Time) error { return st.pipe.SetWriteDeadline(t) }

func (st *single) TryRead(b []byte) (int, error) {
	switch {
	case !st.conn.IsAccepted():
		return 0, stream.ErrWouldBlock
	case len(b) == 0:
		return 0, nil
	case st.payload.Len() > 0:
		return st.payload.Read(b)
	case st.finReceived:
		return 0, io.EOF
	}
	st.mu.Unlock()
	n, err := st.pipe.Read(b)
	st.mu.Lock()
	if err == nil && n == 0 {
		st.finReceived = true
		return 0, io.EOF
	}
	return n, resetIfClosed(err)
}

func (st *single) TryWrite(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	st.mu.Unlock()
	defer st.mu.Lock()
	n, err := st.pipe.Write(b[:min(len(b), st.maxFrame)])
	return n, resetIfClosed(err)
}

func (st *single) OnCloseWrite() error {
	st.conn.AwaitWrite()
	if st.conn.State() != stream.WriteClosed {
		return net.ErrClosed
	}
	_ = st.pipe.SetWriteDeadline(st.conn.WriteDeadline())
	st.fin = finSending
	st.mu.Unlock()
	_, err := st.pipe.Write(nil)
	st.mu.Lock()
	st.fin = finSent
	if err != nil {
		st.fin = finUnsent
	}
	st.conn.WakeWriters()
	return resetIfClosed(err)
}

func (st *single) OnClose(from stream.State) {
	if from != stream.Failed {
		_ = st.pipe.SetWriteDeadline(time.Now()) // interrupts a CloseWrite
		go st.linger()
	}
}

// linger hangs up once both ends have closed, or the peer has had long enough.
func (st *single) linger() {
	hangUp := func() { st.hangUp(net.ErrClosed) }
	defer hangUp()
	defer time.AfterFunc(singleLinger, hangUp).Stop()
	st.mu.Lock()
	st.conn.AwaitRead()
	st.conn.AwaitWrite()
	_ = st.conn.Await(context.Background(), func() bool { return st.fin != finSending }) // never cancelled
	st.mu.Unlock()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		// A failure of these ends the reading too.
		_ = st.pipe.SetWriteDeadline(time.Time{})
		if st.fin == finUnsent {
			_, _ = st.pipe.Write(nil)
		}
		_, _ = st.pipe.Write(nil)
	})
	if _, err := st.conn.Accepted(context.Background()); err != nil {
		return
	}
	closed := st.discardUntilClosed()
	if !closed {
		hangUp()
	}
}

// discardUntilClosed reads what comes, and reports whether that ended with the peer's close.
func (st *single) discardUntilClosed() bool {
	_ = st.pipe.SetReadDeadline(time.Time{})
	buf := make([]byte, maxAnswer)
	for discarded := 0; discarded <= maxDiscarded; {
		n, err := st.pipe.Read(buf)
		if err != nil || n == 0 && st.finReceived {
			return err == nil
		}
		st.finReceived = n == 0
		discarded += n
	}
	return false
}
