package native

// A SINGLE_STREAM connection has no muxer. After the ConnectionResponse it carries
// frames: from the responder first a StreamHeader, or an empty frame if it serves
// none of what was offered; then each side's bytes; then from each an empty frame.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/pb"
	"github.com/missive/missive/internal/prop"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wait"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// singleLinger is how long a closed stream waits for the peer to finish with it.
const singleLinger = 30 * time.Second

// DialSingle opens a connection that carries one stream.
func DialSingle(ctx context.Context, env *session.Env, id peer.ID, addrs []ma.Multiaddr, offer session.Offer) (session.Stream, error) {
	if err := CheckOffer(offer); err != nil {
		return nil, err
	}
	if id == "" {
		return nil, errors.New("the address names no peer")
	}
	var stream session.Stream
	need := route.Need{Props: message.Encrypted | message.Reliable | message.MergeSplit, Peer: id, Avoid: []string{"path"}}
	_, err := env.Router.Dial(ctx, addrs, need, func(chain *route.Chain) error {
		if security, _ := prop.Secured.Get(chain.Context()); security.Muxer != prop.Multiselect {
			return fmt.Errorf("%w: %s", session.ErrUnsupported, prop.Multiselect)
		}
		first := &session.First{Key: session.Key{Terms: session.Terms{Require: session.Default}}, Offer: offer, IsStream: true}
		first.Offer.OneWay = false
		n := &negotiation{s: newSession(env, chain), firsts: []*session.First{first}, opened: func(s session.Stream) { stream = s }}
		n.request = newRequest(env, nil, n.firsts)
		n.request.ConnType = pb.ConnectionType_SINGLE_STREAM.Enum()
		return n.run()
	})
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", id, err)
	}
	return stream, nil
}

func (n *negotiation) single() bool {
	return n.request.GetConnType() == pb.ConnectionType_SINGLE_STREAM
}

func (n *negotiation) startSingle(chain *route.Chain) error {
	s := n.s
	s.err = session.ErrGone // it only says who the peer is
	st := &single{session: s, frames: chain.Context().MTU()}
	st.Conn = chain.Pipe()
	if n.opened != nil {
		st.offer, st.answered = n.firsts[0].Offer, make(chan struct{})
		st.protocol.Store(&st.offer.Protocol)
		n.opened(st)
		go st.readAnswer()
		return nil
	}
	var options []option
	for _, header := range n.request.GetStreamRequests() {
		options, _ = s.offers(header) // checked already
	}
	go st.serve(options)
	return nil
}

// A single is the stream of a SINGLE_STREAM connection.
type single struct {
	net.Conn
	session  *Session
	frames   int // the size of the largest
	offer    session.Offer
	protocol atomic.Pointer[string]
	answered chan struct{} // nil for the responder
	refusal  error

	reading  wait.Turn
	payload  bytes.Reader
	heardFin atomic.Bool

	writing wait.Turn
	saidFin bool
	// lastWord is set if we finished after the peer. It is then for the peer to hang up.
	lastWord bool
	closed   atomic.Bool
}

func (st *single) serve(options []option) {
	env := st.session.env
	var h *session.Handler
	i := slices.IndexFunc(options, func(o option) bool {
		h = env.Handlers.Named(o.protocol).Handler()
		return h != nil && h.Stream != nil && st.session.chain.Context().Provided().Has(h.Demand)
	})
	if i >= 0 {
		st.protocol.Store(&options[i].protocol)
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

func (st *single) readAnswer() {
	defer close(st.answered)
	buf := make([]byte, 2*session.MaxProtocol)
	n, err := st.Conn.Read(buf)
	var header pb.StreamHeader
	switch {
	case err != nil:
		st.refusal = cutShort(err)
	case n == 0:
		st.refusal = fmt.Errorf("%w: %s", session.ErrUnsupported, st.offer.Protocol)
	case proto.Unmarshal(buf[:n], &header) != nil || !header.GetIsResponse():
		st.refusal = fmt.Errorf("%w: no stream header", route.ErrMalformed)
	default:
		st.protocol.Store(new(chosenOf(st.offer, header.GetProtocol())))
	}
	if st.refusal != nil {
		_ = st.Reset() // never fails
	}
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%w by the peer", session.ErrReset)
	}
	return err
}

func (st *single) Accepted(ctx context.Context) (string, error) {
	if st.answered != nil {
		select {
		case <-st.answered:
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
	return st.Protocol(), st.refusal
}

func (st *single) Read(b []byte) (int, error) {
	if st.closed.Load() {
		return 0, net.ErrClosed
	}
	if _, err := st.Accepted(context.Background()); err != nil { // the read deadline bounds it
		return 0, err
	}
	st.reading.Lock()
	defer st.reading.Unlock()
	switch {
	case st.payload.Len() > 0 || len(b) == 0:
		n, _ := st.payload.Read(b)
		return n, nil
	case st.heardFin.Load():
		return 0, io.EOF
	}
	n, err := st.Conn.Read(b)
	if n == 0 && err == nil {
		st.heardFin.Store(true)
		return 0, io.EOF
	}
	return n, cutShort(err)
}

func (st *single) Write(b []byte) (n int, err error) {
	st.writing.Lock()
	defer st.writing.Unlock()
	if st.saidFin {
		return 0, errWriteClosed
	}
	for piece := range slices.Chunk(b, st.frames) {
		if _, err := st.Conn.Write(piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

func (st *single) CloseWrite() error {
	st.writing.Lock()
	defer st.writing.Unlock()
	if st.saidFin {
		return nil
	}
	st.saidFin, st.lastWord = true, st.heardFin.Load()
	_, err := st.Conn.Write(nil)
	return err
}

// Close hangs up once the peer has finished too, for hanging up on data that is
// still coming could destroy ours.
func (st *single) Close() error {
	if st.closed.Swap(true) {
		return nil
	}
	go func() {
		_ = st.SetDeadline(time.Now().Add(singleLinger)) // a pipe's deadlines never fail
		err := st.CloseWrite()
		_, _ = st.Accepted(context.Background()) // a refusal has ended the connection
		_ = st.SetReadDeadline(time.Now())       // ends a Read under way
		st.reading.Lock()
		defer st.reading.Unlock()
		_ = st.SetReadDeadline(time.Now().Add(singleLinger))
		if err == nil && (st.lastWord || !st.heardFin.Load()) {
			_, _ = st.Conn.Read(make([]byte, 1)) // its end, its hanging up, or data that nobody wants
		}
		_ = st.Reset()
	}()
	return nil
}

func (st *single) Reset() error { return st.Conn.Close() }

func (st *single) Protocol() string { return *cmp.Or(st.protocol.Load(), new("")) }

func (st *single) Session() session.Session { return st.session }
