package missive

import (
	"bytes"
	"context"
	"errors"
	"net"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/native"
	"github.com/missive/missive/internal/wire/fault"
)

// MaxOfferSize is the most that an [Offer]'s payloads and protocol names, its
// alternatives' included, may come to.
const MaxOfferSize = session.MaxOffer // 1,024 bytes

// An Offer asks a peer for a stream.
type Offer struct {
	Protocol string
	// Payload is the stream's first bytes, if the peer chooses this protocol.
	Payload []byte
	// Alternatives are what else would do, the least wanted last: at most 7, with no
	// alternatives of their own. The peer runs the first that it serves.
	Alternatives []Offer
	// OneWay says that the payload is all, and that nothing comes back. The stream is
	// returned closed, and [Node.Flush] says whether the peer took it.
	OneWay bool
}

// internal returns a deep copy.
func (o Offer) internal() session.Offer {
	offer := session.Offer{Protocol: o.Protocol, Payload: bytes.Clone(o.Payload), OneWay: o.OneWay}
	for _, alternative := range o.Alternatives {
		offer.Alternatives = append(offer.Alternatives, alternative.internal())
	}
	return offer
}

// A Stream is a reliable byte stream to a peer, and a net.Conn.
type Stream struct{ s session.Stream }

var _ net.Conn = (*Stream)(nil)

// OpenStream opens a stream, dialling if needed. It does not wait for the peer to
// accept the protocol: a refusal shows at Read, Write or Accepted.
func (n *Node) OpenStream(ctx context.Context, to Addr, protocol string, options ...Option) (*Stream, error) {
	streams, err := n.OpenStreams(ctx, to, []Offer{{Protocol: protocol}}, options...)
	if err != nil {
		return nil, err
	}
	return streams[0], nil
}

// OpenStreams opens a stream for each offer. If it has to dial, the first 16 offers
// and their payloads leave with the handshake. A wrong first guess among an offer's
// alternatives costs no round trip. After an error every stream is reset, but the peer
// may have seen a payload.
func (n *Node) OpenStreams(ctx context.Context, to Addr, offers []Offer, options ...Option) ([]*Stream, error) {
	settings := newSettings("", options)
	if settings.hasValues() {
		return nil, errors.New("WithValue is for messages: a stream cannot have a value")
	}
	terms := settings.key.Terms
	if !terms.Require.Has(session.Default) || terms.Expiring || terms.Latest {
		return nil, errors.New("a stream cannot give up a guarantee, or have a lifetime")
	}
	if settings.noWait {
		return nil, errors.New("NoWait is for messages: a stream has deadlines")
	}
	early := make([]session.EarlyData, len(offers))
	for i, offer := range offers {
		early[i] = session.EarlyData{Key: session.Key{Protocol: offer.Protocol, Terms: terms}, Offer: offer.internal(), IsStream: true}
		if err := early[i].Offer.Check(); err != nil {
			return nil, err
		}
	}
	results, err := n.peers.OpenEarly(ctx, to.target(), early)
	if err != nil {
		return nil, session.OwnOutcome(ctx, err)
	}
	streams := make([]*Stream, len(offers))
	for i, result := range results {
		if result.Stream != nil {
			streams[i] = &Stream{result.Stream}
		}
	}
	for i, wanted := range early {
		if streams[i] == nil {
			streams[i], err = n.openStream(ctx, to, wanted.Offer, terms)
		}
		if err == nil && wanted.Offer.OneWay {
			err = streams[i].Close()
		}
		if err != nil {
			return nil, resetAll(streams, err)
		}
	}
	return streams, nil
}

func (n *Node) openStream(ctx context.Context, to Addr, offer session.Offer, terms session.Terms) (*Stream, error) {
	var stream session.Stream
	err := n.peers.Use(ctx, to.target(), func(s session.Session) (err error) {
		stream, err = s.OpenStream(ctx, offer, terms)
		return session.NotRun(ctx, err)
	})
	if err != nil {
		return nil, err
	}
	return &Stream{stream}, nil
}

// resetAll resets those of streams that are not nil, and adds any failure to err.
func resetAll(streams []*Stream, err error) error {
	for _, s := range streams {
		if s != nil {
			err = errors.Join(fault.MayHaveRun(err), s.Reset())
		}
	}
	return err
}

// OpenSingleStream dials a connection for one stream alone, with no muxer, to get in
// and out quickly. It needs the address of a byte stream, such as TCP, and a Missive
// node there. The connection ends with the stream, and takes no part in either node's
// Events, Peers, statistics or Flush; Close does not wait for it. While it is served the dialer is present, and can be kicked.
func (n *Node) OpenSingleStream(ctx context.Context, to Addr, offer Offer) (*Stream, error) {
	s, err := native.DialSingle(ctx, &n.env, to.id, to.addrs, offer.internal())
	if err != nil {
		return nil, err
	}
	return &Stream{s}, nil
}

// Accepted waits for the peer to accept the stream, and returns the protocol that it chose.
func (s *Stream) Accepted(ctx context.Context) (protocol string, err error) {
	protocol, err = s.s.Accepted(ctx)
	return protocol, session.OwnOutcome(ctx, err)
}

// Protocol returns the stream's protocol: the one most wanted, until the peer has chosen.
func (s *Stream) Protocol() string { return s.s.Protocol() }

// Binding returns a value that both ends of the stream's connection share, and no
// other connection has (RFC 5056). A proof that covers it is of no use elsewhere. It
// is not a secret. It is nil if the connection's encryption offers none. A stream that moves keeps
// the value of the first connection on which the peer answered.
func (s *Stream) Binding() []byte { return bytes.Clone(s.s.Session().Identity().Binding) }

// Peer returns who is at the other end.
func (s *Stream) Peer() peer.ID { return s.s.Session().Identity().Peer }

// Done returns a channel that is closed once the stream is over: either end has closed or reset it, or
// its connection has ended. What the peer sent before it closed can still be read. A close shows only
// at Read if the peer is a stock one on yamux, or the stream is a single one.
func (s *Stream) Done() <-chan struct{} { return s.s.Done() }

// Read returns io.EOF once the peer has closed its direction.
func (s *Stream) Read(b []byte) (int, error) { return s.s.Read(b) }

// Write returns once b is queued.
func (s *Stream) Write(b []byte) (int, error) { return s.s.Write(b) }

// CloseWrite ends our direction, and leaves the peer's open.
func (s *Stream) CloseWrite() error { return s.s.CloseWrite() }

// Close ends both directions and returns at once. What was written still goes out,
// and [Node.Flush] covers it. The peer's later writes fail.
func (s *Stream) Close() error { return s.s.Close() }

// Reset abandons the stream, and whatever has not arrived. Both ends get [ErrReset].
func (s *Stream) Reset() error { return s.s.Reset() }

// SetDeadline implements net.Conn.
func (s *Stream) SetDeadline(t time.Time) error { return s.s.SetDeadline(t) }

// SetReadDeadline implements net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.s.SetReadDeadline(t) }

// SetWriteDeadline implements net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.s.SetWriteDeadline(t) }

// LocalAddr returns this end of the connection.
func (s *Stream) LocalAddr() net.Addr { return s.s.LocalAddr() }

// RemoteAddr returns the peer's end of the connection. For a stream from a [Node.Listener] its text is the peer's id.
func (s *Stream) RemoteAddr() net.Addr { return s.s.RemoteAddr() }
