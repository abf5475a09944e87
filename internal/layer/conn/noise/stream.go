package noise

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/flynn/noise"
	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxRecord    = 65535
	maxPlaintext = maxRecord - tagSize
	// maxGathered bounds a record of several messages. None can be read until all have
	// arrived, and meanwhile a relay has nothing to pass on.
	maxGathered = 16 << 10
	// maxHandshake holds the largest RSA identity several times over.
	maxHandshake = 16 << 10
	// Under AES-GCM each direction changes its key after this many records.
	recordsPerKey = 1 << 20
)

// Stream returns the layer that speaks libp2p's /noise, and offers muxers, the most
// preferred first, inside its handshake.
func Stream(id *Identity, muxers ...string) route.Layer { return &streamLayer{id, muxers} }

type streamLayer struct {
	id     *Identity
	muxers []string
}

func (*streamLayer) Spec() route.Spec {
	return route.Spec{
		Name:      "noise",
		Protocol:  wire.Noise,
		Needs:     route.Proposed | message.Reliable | message.Ordered | message.MergeSplit,
		Provides:  message.Encrypted | message.MergeSplit,
		Cost:      10,
		Depth:     route.DepthSecurity,
		MTU:       message.Unlimited,
		Handshake: true,
	}
}

func (l *streamLayer) Open(h *route.Hop) (route.Stage, error) {
	keys, err := newKeyPairs(l.id)
	if err != nil {
		return nil, err
	}
	s := &stream{layer: l, hop: h, keys: keys, records: prefix.Reader{Max: maxHandshake, Fixed: true}}
	s.handshake = keys.begin(noise.Config{Pattern: noise.HandshakeXX, Initiator: h.Conn().Outbound()})
	if s.handshake.config.Initiator {
		return s, s.sendHandshake(nil)
	}
	return s, nil
}

type stream struct {
	layer        *streamLayer
	hop          *route.Hop
	keys         *keyPairs
	handshake    *handshake // nil once done
	simultaneous bool
	records      prefix.Reader
	in, out      direction
	pulling      bool
	pending      []byte         // plaintext of the next record
	values       message.Values // of the messages in it
}

type direction struct {
	key     *key
	counter uint64
}

func (d *direction) advance() {
	d.counter++
	if d.key.aes && d.counter%recordsPerKey == 0 {
		d.key = d.key.next()
	}
}

func (s *stream) Up(m *message.Message) error {
	values := m.Context().Values()
	for data := m.Data(); ; {
		record, ok, err := s.records.Next(&data)
		switch {
		case !ok:
			return err
		case s.handshake != nil:
			err = s.onHandshake(record)
		default:
			record, err = s.in.key.open(s.in.counter, record, nil)
			if err != nil {
				return fault.ErrTampered
			}
			s.in.advance()
			m.SetData(record)
			m.Context().SetValues(values) // the layers above may have added to the last record's
			err = s.hop.Up(m)
		}
		if err != nil {
			return err
		}
	}
}

// onHandshake takes the next message of XX.
func (s *stream) onHandshake(record []byte) error {
	if s.handshake.config.Initiator && len(record) == keySize && !s.simultaneous {
		// A first message, in answer to ours: both ends dialled, and TCP made one
		// connection of the two. The lower ephemeral key keeps the initiator's role.
		s.simultaneous = true
		switch bytes.Compare(s.keys.ephemeral.PublicKey().Bytes(), record) {
		case 0:
			return fmt.Errorf("%w: our own handshake came back", route.ErrMalformed)
		case -1:
			return nil
		}
		s.handshake = s.keys.begin(noise.Config{Pattern: noise.HandshakeXX})
	}
	h, l := s.handshake, s.layer
	payload, err := h.read(record)
	if err != nil {
		return fmt.Errorf("noise handshake: %w", err)
	}
	if len(h.steps) == 1 {
		return s.sendHandshake(l.id.payload(&pb.NoiseExtensions{StreamMuxers: l.muxers}))
	}
	peer, err := verify(payload, h.state.PeerStatic())
	if err != nil {
		return err
	}
	if err := s.hop.Authenticated(peer.id); err != nil {
		return err
	}
	dialers, listeners := peer.extensions.GetStreamMuxers(), l.muxers
	if h.config.Initiator {
		dialers, listeners = listeners, dialers
		if err := s.sendHandshake(l.id.payload(&pb.NoiseExtensions{StreamMuxers: l.muxers})); err != nil {
			return err
		}
	}
	muxer := ""
	if i := slices.IndexFunc(dialers, func(name string) bool { return slices.Contains(listeners, name) }); i >= 0 {
		muxer = dialers[i]
	}
	security := peer.security(h, muxer)
	security.Simultaneous = s.simultaneous
	peer.describe(s.hop.Conn(), security)
	s.in.key, s.out.key = newKey(h.receive.UnsafeKey(), peer.aes()), newKey(h.send.UnsafeKey(), peer.aes())
	s.handshake, s.keys = nil, nil
	s.records.Max = maxRecord
	return s.hop.Ready()
}

func (s *stream) sendHandshake(payload []byte) error {
	record, err := s.handshake.write(payload)
	if err != nil {
		return err
	}
	m := message.New(record)
	defer m.Release()
	binary.BigEndian.PutUint16(m.Push(2), uint16(len(record)))
	return s.hop.Down(m)
}

// Down gathers messages into a record. One that fits a record is kept within one,
// so that the receiver need not copy it. Only messages with equal Values share a record.
func (s *stream) Down(m *message.Message) error {
	if values := m.Context().Values(); values != s.values || len(s.pending)+m.Len() > maxGathered {
		if err := s.flush(); err != nil {
			return err
		}
		s.values = values
	}
	if m.Len() > maxPlaintext {
		for piece := range slices.Chunk(m.Data(), maxPlaintext) {
			if err := s.seal(piece); err != nil {
				return err
			}
		}
		return nil
	}
	if s.pending == nil {
		s.pending = pool.Get(maxPlaintext)[:0]
		if !s.pulling {
			s.hop.Wake()
		}
	}
	s.pending = m.AppendTo(s.pending)
	return nil
}

func (s *stream) Pull() {
	s.pulling = true
	s.hop.Pull()
	s.pulling = false
	if err := s.flush(); err != nil {
		s.hop.Fail(err)
	}
}

func (s *stream) flush() error {
	pending := s.pending
	s.pending = nil
	defer pool.Put(pending)
	if len(pending) == 0 {
		return nil
	}
	return s.seal(pending)
}

func (s *stream) seal(plaintext []byte) error {
	record := binary.BigEndian.AppendUint16(s.hop.Buffer(2+len(plaintext)+tagSize), uint16(len(plaintext)+tagSize))
	m := message.New(s.out.key.seal(record, s.out.counter, plaintext, nil))
	defer m.Release()
	m.Context().SetValues(s.values)
	s.out.advance()
	return s.hop.Down(m)
}

func (s *stream) Close(error) {
	_ = s.flush() // the connection is ending anyway
	s.records.Free()
}
