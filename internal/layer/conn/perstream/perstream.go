// Package perstream carries channels on the streams of an ordinary muxer: yamux,
// mplex, or a transport's own. Each channel has a stream, which begins in each direction
// with a StreamHeader after its uvarint length. The streams block, so each has a
// worker that reads, and one that writes while there is something to write.
package perstream

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/base/work"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/multiselect"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/muxer/mplex"
	"github.com/missive/missive/internal/muxer/yamux"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	readBuffer    = 16 << 10
	maxHeader     = 4 << 10
	headerTimeout = 10 * time.Second
	drainTimeout  = time.Second
)

// Yamux returns the layer for yamux.
func Yamux(workers *work.Pool, limits yamux.Limits) route.Layer {
	return layer{"yamux", wire.Yamux, workers, func(conn net.Conn, liveness *route.Liveness, initiator bool) (route.Muxer, error) {
		return yamux.New(conn, liveness, initiator, limits)
	}}
}

// Mplex returns the layer for mplex, on which the peer may have limit streams open.
func Mplex(workers *work.Pool, limit int) route.Layer {
	return layer{"mplex", wire.Mplex, workers, func(conn net.Conn, _ *route.Liveness, _ bool) (route.Muxer, error) {
		return mplex.New(conn, limit), nil
	}}
}

// BuiltIn returns the layer for a transport that has streams of its own.
func BuiltIn(workers *work.Pool) route.Layer {
	return layer{name: "streams", protocol: wire.QUIC, workers: workers}
}

type layer struct {
	name, protocol string
	workers        *work.Pool
	start          func(conn net.Conn, liveness *route.Liveness, initiator bool) (route.Muxer, error)
}

func (l layer) Spec() route.Spec {
	return route.Spec{
		Name:     l.name,
		Protocol: l.protocol,
		Needs:    multiselect.Negotiated | message.Reliable | message.Ordered | message.MergeSplit,
		Provides: multiplex.Multiplexed,
		Cost:     20,
		Depth:    route.DepthMuxer,
	}
}

func (l layer) Open(h *route.Hop) (route.Stage, error) {
	s := &stage{hop: h, workers: l.workers, channels: map[multiplex.ID]*channel{}, turns: make(chan struct{}, turnsAtOnce)}
	s.liveness, _ = route.LivenessKey.Get(h.Context())
	if l.start == nil {
		var err error
		s.muxer, err = muxer.OfTransport(h.Chain())
		if s.muxer == nil {
			return nil, cmp.Or(err, errors.New("the transport has no streams"))
		}
		_, recorded := route.LivenessKey.Get(h.Conn().Context().Parent())
		s.recordsLiveness = !recorded
		s.datagrams, _ = s.muxer.(route.DatagramMuxer)
	} else {
		responder, _ := multiplex.Responder.Get(h.Need().Options)
		conn, end := h.Pipe()
		var err error
		s.muxer, err = l.start(conn, s.liveness, !responder)
		if err != nil {
			return nil, err
		}
		s.pipe = end
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	route.PathKey.Set(h.Conn().Context(), s)
	return s, nil
}

type stage struct {
	hop             *route.Hop
	workers         *work.Pool
	muxer           route.Muxer
	liveness        *route.Liveness
	recordsLiveness bool                // neither the transport nor the router tells liveness what arrives on streams
	datagrams       route.DatagramMuxer // or nil
	pipe            route.PipeEnd       // nil for the transport's own streams
	ctx             context.Context
	cancel          context.CancelFunc
	owner           multiplex.Owner

	channels map[multiplex.ID]*channel
	used     multiplex.Used
	offered  map[multiplex.ID]route.Stream // while the owner handles its header
	woken    []*channel
	turns    chan struct{} // holds one for each write of bulk that is under way
	ended    wait.Cond     // a channel has moved towards its end
}

func (s *stage) Serve(owner multiplex.Owner) {
	s.owner = owner
	go s.accept()
	if s.datagrams != nil {
		go s.receiveDatagrams()
	}
}

func (s *stage) accept() {
	for {
		stream, err := s.muxer.AcceptStream()
		if err != nil {
			s.fail(err)
			return
		}
		s.startReader(stream, nil)
	}
}

func (s *stage) fail(cause error) {
	s.hop.Conn().Lock()
	defer s.hop.Conn().Unlock()
	s.hop.Fail(muxer.EndCause(cause))
}

var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, readBuffer) }}

// startReader reads a stream until it ends. If we opened it, c is its channel.
func (s *stage) startReader(stream route.Stream, c *channel) {
	hasHeader := c == nil || c.header == proposed // or the peer's came in its ConnectionRequest
	s.workers.Go(work.Func(func() {
		in := readers.Get().(*bufio.Reader)
		in.Reset(stream)
		if hasHeader {
			s.read(stream, in, c)
		} else {
			c.read(in)
		}
		in.Reset(nil)
		readers.Put(in)
	}))
}

// read takes a stream's header, and then passes its bytes up its channel. That is c if we
// opened the stream, and otherwise the one that the header names.
func (s *stage) read(stream route.Stream, in *bufio.Reader, c *channel) {
	header := new(pb.StreamHeader)
	stop := func() {}
	if c == nil {
		stop = s.liveness.AfterFunc(headerTimeout, func() { _ = stream.SetReadDeadline(time.Now()) }) // fails only once reading does
	}
	err := delimited.ReadNext(in, header, maxHeader)
	stop()
	switch {
	case err != nil && c == nil:
		_ = stream.Reset()
	case err != nil:
		c.onStreamEnd()
		if errors.Is(err, fault.ErrReset) {
			s.liveness.AfterFunc(headerTimeout, c.giveUp)
		}
	default:
		_ = stream.SetReadDeadline(time.Time{})
		c = s.onHeader(stream, header, c)
		if c == nil {
			_ = stream.Close()
			return
		}
		c.read(in)
	}
}

// onHeader returns the channel that the stream is to carry, or nil.
func (s *stage) onHeader(stream route.Stream, header *pb.StreamHeader, c *channel) *channel {
	s.hop.Conn().Lock()
	defer s.hop.Conn().Unlock()
	id := multiplex.ID(header.GetChannel())
	switch {
	case s.ctx.Err() != nil || c != nil && c.end == closed:
		return nil
	case c != nil:
		id = c.id
	case header.GetIsResponse(): // to a channel of our ConnectionRequest
		c = s.channels[id]
		if c == nil || c.header != requested {
			return nil
		}
		c.stream = stream
		c.header = accepted
		c.startWriter()
	case s.used.Has(id):
		return nil
	default:
		s.offered = map[multiplex.ID]route.Stream{id: stream}
	}
	err := s.owner.Header(id, header)
	s.offered = nil
	if err != nil {
		s.hop.Fail(err)
	}
	c = s.channels[id]
	if c == nil || c.stream != stream {
		return nil
	}
	if c.header == proposed || header.GetOneWay() {
		c.header = accepted
	}
	c.wake()
	return c
}

func (s *stage) Refuse(id multiplex.ID) {
	if err := s.used.Add(id); err != nil {
		s.hop.Fail(err)
	}
}

// Down is for the layer above, and there is none: channels send for themselves.
func (*stage) Down(*message.Message) error { return route.ErrClosed }

func (s *stage) Up(m *message.Message) error {
	if s.pipe == nil {
		return fmt.Errorf("%w: data after the negotiation, on its stream", route.ErrMalformed)
	}
	return s.pipe.Up(m)
}

func (s *stage) Pull() {
	if s.pipe != nil {
		s.pipe.Pull()
	}
	for len(s.woken) > 0 {
		c := s.woken[0]
		s.woken = s.woken[1:]
		c.woken = false
		if c.end != closed {
			c.hop.Pull()
		}
	}
}

// Drain implements multiplex.Drainer. It ends our direction of every stream. The peer ends
// its own in answer, once it has passed on all that came before.
func (s *stage) Drain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, drainTimeout+2*s.Stats().RTT)
	defer cancel()
	s.Pull()
	for _, c := range s.channels {
		c.gather(turnSize)
		c.advance(finishing)
	}
	_ = s.ended.Until(ctx, s.hop.Conn(), s.drained) // the connection closes either way
}

// drained reports whether the peer has ended every stream.
func (s *stage) drained() bool {
	for _, c := range s.channels {
		if c.header != requested && c.end < peerFinished {
			return false
		}
	}
	return true
}

func (s *stage) Stats() route.PathStats {
	return route.PathStats{RTT: s.muxer.RTT(), Established: true}
}

func (s *stage) Probe(timeout time.Duration) {
	if timeout == 0 { // receipts are sent at once anyway
		return
	}
	timeout = max(timeout, 4*s.Stats().RTT)
	go func() {
		ctx, cancel := context.WithTimeoutCause(s.ctx, timeout, route.ErrTimeout)
		defer cancel()
		if _, err := s.muxer.Ping(ctx); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			s.fail(err)
		}
	}()
}

func (s *stage) Close(cause error) {
	s.cancel()
	s.ended.Broadcast()
	for _, c := range s.channels {
		c.Chain().Close(cause)
	}
	if s.pipe != nil {
		s.pipe.Close(cause)
		go s.muxer.Close() // it takes the lock, and its connection has ended
	}
}
