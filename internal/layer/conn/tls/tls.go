// Package tls speaks libp2p's /tls/1.0.0 over a byte stream.
//
// The standard library's TLS wants to block. Its handshake runs as a coroutine, which
// each arrival resumes; after that, running out of input is a temporary error.
package tls

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"os"
	"strings"

	pool "github.com/libp2p/go-buffer-pool"
	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive/internal/socket/certificate"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxRecord = 16 << 10
	// maxHandshake holds the largest RSA identity several times over.
	maxHandshake = 32 << 10
)

// New returns the layer. It offers muxers, the most preferred first, as ALPN names.
func New(key crypto.PrivKey, muxers ...string) route.Layer {
	return layer{certificate.Config(key, muxers...)}
}

type layer struct{ config func() (*tls.Config, error) }

func (layer) Spec() route.Spec {
	return route.Spec{
		Name:      "tls",
		Protocol:  wire.TLS,
		Needs:     route.Proposed | message.Reliable | message.Ordered | message.MergeSplit,
		Provides:  message.Encrypted | message.MergeSplit,
		Cost:      12,
		Depth:     route.DepthSecurity,
		MTU:       message.Unlimited,
		Handshake: true,
	}
}

func (l layer) Open(h *route.Hop) (route.Stage, error) {
	config, err := l.config()
	if err != nil {
		return nil, err
	}
	s := &stage{carrier: carrier{hop: h}}
	s.check.Want = h.Need().Peer
	start := tls.Server
	if h.Conn().Outbound() {
		start = tls.Client
	}
	s.conn = start(&s.carrier, s.check.During(config))
	s.resume, s.abandon = iter.Pull(func(yield func(struct{}) bool) {
		s.carrier.yield = yield
		s.err = s.conn.Handshake()
		s.carrier.yield = nil
	})
	s.resume()
	return s, s.err
}

// A carrier is what lies below, as crypto/tls sees it.
type carrier struct {
	net.Conn       // nil: only Read and Write are ever called
	hop            *route.Hop
	input          []byte
	yield          func(struct{}) bool // during the handshake
	values         message.Values      // of the messages in the record being written
	handshakeBytes int                 // bytes read during it
}

func (w *carrier) Read(b []byte) (int, error) {
	for len(w.input) == 0 {
		if w.yield == nil {
			return 0, os.ErrDeadlineExceeded // the one kind of error that the library forgives
		}
		if w.handshakeBytes > maxHandshake {
			return 0, fmt.Errorf("%w: a handshake of more than %d bytes", route.ErrMalformed, maxHandshake)
		}
		if !w.yield(struct{}{}) {
			return 0, route.ErrClosed
		}
	}
	n := copy(b, w.input)
	w.input = w.input[n:]
	if w.yield != nil {
		w.handshakeBytes += n
	}
	return n, nil
}

func (w *carrier) Write(b []byte) (int, error) {
	m := message.New(b)
	defer m.Release()
	m.Context().SetValues(w.values)
	return len(b), w.hop.Down(m)
}

type stage struct {
	carrier carrier
	conn    *tls.Conn
	check   certificate.Check
	resume  func() (struct{}, bool) // nil once the handshake is done
	abandon func()
	err     error  // the handshake's
	pending []byte // plaintext of the next record
}

func (s *stage) Up(m *message.Message) error {
	s.carrier.input = m.Data()
	defer func() { s.carrier.input = nil }()
	if s.resume != nil {
		if _, waiting := s.resume(); waiting {
			return nil
		}
		if err := s.secured(); err != nil {
			return err
		}
	}
	plaintext := pool.Get(maxRecord)
	defer pool.Put(plaintext)
	values := m.Context().Values()
	for {
		n, err := s.conn.Read(plaintext)
		if n > 0 {
			m.SetData(plaintext[:n])
			m.Context().SetValues(values) // the layers above may have added to the last record's
			if err := s.carrier.hop.Up(m); err != nil {
				return err
			}
		}
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil
		case errors.Is(err, io.EOF):
			return route.ErrPeerClosed
		case err != nil:
			return explain(err)
		}
	}
}

// explain knows the listener's alert about our certificate, which comes after the
// dialer's handshake has ended. The library gives alerts only as text.
func explain(err error) error {
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" && strings.Contains(alert.Err.Error(), "certificate") {
		return fmt.Errorf("%w (%w)", certificate.ErrRefused, alert.Err)
	}
	return err
}

func (s *stage) secured() error {
	h := s.carrier.hop
	s.resume = nil
	if s.err != nil {
		return fmt.Errorf("tls handshake: %w", s.err)
	}
	id, security, err := s.check.Peer(s.conn.ConnectionState())
	if err != nil {
		return fmt.Errorf("tls handshake: %w", err)
	}
	if err := h.Authenticated(id); err != nil {
		return err
	}
	route.SecurityKey.Set(h.Conn().Context(), security)
	return h.Ready()
}

// Down gathers small messages with equal Values into a record.
func (s *stage) Down(m *message.Message) error {
	if values := m.Context().Values(); values != s.carrier.values || len(s.pending)+m.Len() > maxRecord {
		if err := s.flush(); err != nil {
			return err
		}
		s.carrier.values = values
	}
	if m.Len() > maxRecord {
		_, err := s.conn.Write(m.Data())
		return err
	}
	if s.pending == nil {
		s.pending = pool.Get(maxRecord)[:0]
		s.carrier.hop.Wake()
	}
	s.pending = m.AppendTo(s.pending)
	return nil
}

func (s *stage) Pull() {
	s.carrier.hop.Pull()
	if err := s.flush(); err != nil {
		s.carrier.hop.Fail(err)
	}
}

func (s *stage) flush() (err error) {
	pending := s.pending
	s.pending = nil
	defer pool.Put(pending)
	if len(pending) > 0 {
		_, err = s.conn.Write(pending)
	}
	return err
}

func (s *stage) Close(error) {
	_ = s.flush() // the connection is ending anyway
	s.abandon()
}
