package native

// After its ConnectionResponse a SINGLE_STREAM connection carries frames: from the
// responder first a StreamHeader, or an empty frame if it serves none of what was
// offered; then each side's bytes. An empty frame ends those, and a second says that its
// sender reads no more. Hanging up before the peer has said that could destroy our data.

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

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/route"
)

const (
	// A closed stream waits so long for the peer to finish with it, and discards so much.
	singleLinger = 30 * time.Second
	maxUnwanted  = 1 << 20
	maxAnswer    = 4 << 10
)

// A single is the stream of a SINGLE_STREAM connection.
type single struct {
	net.Conn
	session *Session
	frames  int // the size of the largest

	mu       sync.Mutex
	changed  wait.Cond
	protocol string
	accepted bool
	// The user's read deadline passes to the connection once the stream is accepted.
	readAt time.Time
	readBy wait.Deadline
	closed bool
	err    error // why it was refused or reset

	reading  wait.Turn
	payload  bytes.Reader
	heardFin bool

	writing wait.Turn
	saidFin bool
}

func (st *single) serve(options []option) {
	env := st.session.env
	var h *session.Handler
	i := slices.IndexFunc(options, func(o option) bool {
		h = env.Handlers.Named(o.protocol).Handler()
		return h != nil && h.Stream != nil && st.session.chain.Context().Provided().Has(h.Demand)
	})
	st.accepted = true
	if i >= 0 {
		st.protocol = options[i].protocol
		st.payload.Reset(options[i].GetInitialPayload())
		answer, err := proto.Marshal(options[i].answer(options))
		if err == nil {
			_, err = st.Conn.Write(answer)
		}
		if err != nil || env.HandleStream(env.Context, h, st) != nil {
			_ = st.Reset() // never fails
		}
	}
	_ = st.Close() // never fails
}

func (st *single) readAnswer(offer session.Offer) {
	// The connection has no heartbeat, so nothing else would notice a peer that stalls.
	limit := st.session.env.Router.Limits().HandshakeTimeout
	_ = st.Conn.SetReadDeadline(time.Now().Add(limit)) // a pipe's deadlines never fail
	buf := make([]byte, maxAnswer)
	n, err := st.Conn.Read(buf)
	var header pb.StreamHeader
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		st.fail(fmt.Errorf("handshake: %w (%v)", route.ErrTimeout, limit))
	case err != nil:
		st.fail(st.explain(err))
	case n == 0:
		st.fail(fmt.Errorf("%w: %s", fault.ErrUnsupported, offer.Protocol))
	case proto.Unmarshal(buf[:n], &header) != nil || !header.GetIsResponse():
		st.fail(fmt.Errorf("%w: no stream header", route.ErrMalformed))
	default:
		st.mu.Lock()
		defer st.mu.Unlock()
		st.protocol, st.accepted = chosenOf(offer, header.GetProtocol()), true
		if !st.closed {
			_ = st.Conn.SetReadDeadline(st.readAt) // a pipe's deadlines never fail
		}
		st.changed.Broadcast()
	}
}

// fail hangs up, and makes cause the result of every call.
func (st *single) fail(cause error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.err == nil {
		st.err = cause
	}
	st.readBy.Stop()
	st.changed.Broadcast()
	_ = st.Conn.Close() // never fails
}

// explain turns the connection's error into the stream's. Given nil, it says whether
// a call can go on.
func (st *single) explain(err error) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	switch {
	case st.closed:
		return net.ErrClosed
	case st.err != nil:
		return st.err
	case errors.Is(err, io.EOF) || errors.Is(err, route.ErrPeerClosed):
		return fmt.Errorf("%w by the peer", fault.ErrReset)
	}
	return err
}

// await waits for the peer's answer, or until stop holds.
func (st *single) await(ctx context.Context, stop func() bool) (accepted bool, err error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for !st.accepted && st.err == nil && !stop() {
		if err := st.changed.Wait(ctx, &st.mu); err != nil {
			return false, err
		}
	}
	if st.accepted {
		return true, nil
	}
	return false, st.err
}

func never() bool { return false }

func (st *single) Accepted(ctx context.Context) (string, error) {
	if _, err := st.await(ctx, never); err != nil {
		return "", err
	}
	return st.Protocol(), nil
}

func (st *single) Read(b []byte) (int, error) {
	if accepted, _ := st.await(context.Background(), func() bool { return st.closed || st.readBy.Passed() }); !accepted {
		return 0, st.explain(os.ErrDeadlineExceeded)
	}
	st.reading.Lock()
	defer st.reading.Unlock()
	switch err := st.explain(nil); {
	case err != nil || len(b) == 0:
		return 0, err
	case st.payload.Len() > 0:
		return st.payload.Read(b)
	case st.heardFin:
		return 0, io.EOF
	}
	n, err := st.Conn.Read(b)
	if err != nil {
		return n, st.explain(err)
	}
	st.heardFin = n == 0
	if st.heardFin {
		return 0, io.EOF
	}
	return n, nil
}

func (st *single) Write(b []byte) (n int, err error) {
	st.writing.Lock()
	defer st.writing.Unlock()
	if err := st.explain(nil); err != nil {
		return 0, err
	} else if st.saidFin {
		return 0, errWriteClosed
	}
	for piece := range slices.Chunk(b, st.frames) {
		if _, err := st.Conn.Write(piece); err != nil {
			return n, st.explain(err)
		}
		n += len(piece)
	}
	return n, nil
}

func (st *single) CloseWrite() error {
	st.writing.Lock()
	defer st.writing.Unlock()
	if err := st.sayFin(); err != nil {
		return st.explain(err)
	}
	return nil
}

func (st *single) sayFin() (err error) {
	if !st.saidFin {
		_, err = st.Conn.Write(nil)
		st.saidFin = err == nil
	}
	return err
}

func (st *single) Close() error {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.closed {
		return nil
	}
	st.closed = true
	st.readBy.Stop()
	st.changed.Broadcast()
	// This ends the calls under way. A pipe's deadlines never fail.
	_ = st.Conn.SetWriteDeadline(time.Now())
	if st.accepted {
		_ = st.Conn.SetReadDeadline(time.Now())
	}
	go st.linger()
	return nil
}

// linger hangs up once both ends have closed, or the peer has had long enough.
func (st *single) linger() {
	hangUp := func() { st.fail(net.ErrClosed) }
	defer hangUp()
	defer time.AfterFunc(singleLinger, hangUp).Stop()
	var saying sync.WaitGroup
	defer saying.Wait()
	saying.Go(func() {
		st.writing.Lock()
		defer st.writing.Unlock()
		_ = st.Conn.SetWriteDeadline(time.Time{})
		if st.sayFin() == nil {
			_, _ = st.Conn.Write(nil) // a failure ends the reading too
		}
	})
	if accepted, _ := st.await(context.Background(), never); accepted && !st.hearClose() {
		hangUp()
	}
}

// hearClose discards what comes, and reports whether the peer has closed.
func (st *single) hearClose() bool {
	st.reading.Lock()
	defer st.reading.Unlock()
	_ = st.Conn.SetReadDeadline(time.Time{}) // never fails
	for buf, unwanted := make([]byte, maxAnswer), 0; unwanted <= maxUnwanted; {
		n, err := st.Conn.Read(buf)
		if err != nil || n == 0 && st.heardFin {
			return err == nil
		}
		st.heardFin, unwanted = n == 0, unwanted+n
	}
	return false
}

func (st *single) Reset() error {
	st.fail(fault.ErrReset)
	return nil
}

func (st *single) SetDeadline(t time.Time) error {
	return errors.Join(st.SetReadDeadline(t), st.SetWriteDeadline(t))
}

func (st *single) SetReadDeadline(t time.Time) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	switch {
	case st.closed:
		return net.ErrClosed
	case st.accepted:
		return st.Conn.SetReadDeadline(t)
	}
	st.readAt = t
	st.readBy.Set(t, &st.mu, &st.changed)
	return nil
}

func (st *single) SetWriteDeadline(t time.Time) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.closed {
		return net.ErrClosed
	}
	return st.Conn.SetWriteDeadline(t)
}

func (st *single) Protocol() string {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.protocol
}

func (st *single) Session() session.Session { return st.session }
