package libp2p

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/muxer/yamux"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/multistream"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// spareStreams is room in yamux for streams that we have closed and the peer has not.
	spareStreams = 256
	// keepingUp is so little unread that the stream is not what fills the node's memory.
	keepingUp = 64 << 10
)

// Shared is what all of a node's libp2p sessions have in common.
type Shared struct {
	env                                         *session.Env
	handshakeTimeout, peerTimeout, closeTimeout time.Duration
}

// New returns the shared part for a node whose router exists.
func New(env *session.Env, peerTimeout, closeTimeout time.Duration) *Shared {
	return &Shared{env, env.Router.Limits().HandshakeTimeout, peerTimeout, closeTimeout}
}

// Start makes a session of a secured chain, under its connection's lock. Either
// Env.Host.Opened or failed follows.
func (sh *Shared) Start(chain *route.Chain, failed func(error)) {
	s := &Session{
		node: sh, steps: chain.Steps(), streams: map[*substream]struct{}{}, served: map[string]*servedProtocol{},
		senders: map[*sender]struct{}{}, shared: map[session.Key]*sender{},
	}
	s.Init(s, sh.env, chain, &s.mu)
	s.AllowSpareChannels()
	s.liveness, _ = route.LivenessKey.Get(chain.Context())
	s.account, _ = budget.Key.Get(chain.Context())
	s.context.Inherit(chain.Context())
	carrier := chain.Context()
	var pipe net.Conn
	err := s.useOwnMuxer(chain)
	if s.muxer != nil {
		carrier = s.Conn.Context() // the transport's streams pass through none of the layers
		chain.Attach(silent{})
	} else {
		pipe = chain.Pipe()
		s.early.active = true
	}
	s.context.SetProvided(session.Default | carrier.Provided()&^(message.MergeSplit|message.Acknowledged|route.Proposed))
	security, _ := route.SecurityKey.Get(chain.Context())
	go func() {
		defer s.Conn.Close()
		if err == nil && pipe != nil {
			err = s.startYamux(pipe, security.Muxer != "")
		}
		if err == nil {
			err = s.open()
		}
		if err != nil {
			s.Env.Logger.Debug("gave up a libp2p connection", "peer", s.Identity().Peer, "error", err)
			failed(err)
			return
		}
		s.acceptLoop()
	}()
}

// useOwnMuxer takes the transport's muxer, if it has one.
func (s *Session) useOwnMuxer(chain *route.Chain) (err error) {
	s.muxer, err = muxer.OfTransport(chain)
	if s.muxer == nil {
		return err
	}
	if _, ok := s.muxer.(route.Flusher); !ok {
		return fmt.Errorf("transport %q: %w", s.steps[0].Name, muxer.ErrNoFlush)
	}
	if metered, ok := s.muxer.(route.MeteredMuxer); ok {
		metered.Meter(s.countUnread)
	}
	return nil
}

// countUnread is the meter of a transport's own muxer. Once the node is over its limit, it
// refuses a stream that is behind and adds more.
func (s *Session) countUnread(change, unread int) error {
	s.account.Add(change)
	if change > 0 && unread > keepingUp && s.account.NodeIsOver() {
		s.Env.Router.Drop(drop.BufferLimit)
		return route.ErrLimit
	}
	return nil
}

// silent tops the chain of a transport whose data travels on its own streams.
type silent struct{}

func (silent) Up(*message.Message) error { return route.ErrMalformed }

// startYamux first negotiates it, unless the security handshake has.
func (s *Session) startYamux(pipe net.Conn, negotiated bool) (err error) {
	if !negotiated {
		if err := s.negotiateYamux(pipe); err != nil {
			s.Env.Router.Drop(drop.Handshake)
			return err
		}
	}
	s.steps = append(s.steps, route.Step{Name: "yamux", Adds: multiplex.Multiplexed})
	limits := yamux.Limits{Streams: s.Env.Channels + spareStreams, Account: s.account, Shed: s.waiting.shed, Timeout: s.node.peerTimeout}
	s.muxer, err = yamux.New(pipe, s.liveness, s.Identity().Outbound, limits)
	return err
}

func (s *Session) negotiateYamux(pipe net.Conn) (err error) {
	pipe.SetDeadline(time.Now().Add(s.node.handshakeTimeout))
	defer pipe.SetDeadline(time.Time{})
	if !s.Identity().Outbound {
		err = multistream.Choose(pipe, func(name string) bool { return name == wire.Yamux })
	} else {
		_, err = pipe.Write(multistream.Opening(wire.Yamux))
		if err == nil {
			_, err = multistream.AwaitChoice(pipe, wire.Yamux)
		}
	}
	if errors.Is(err, fault.ErrUnsupported) {
		return fmt.Errorf("%w: the peer lacks %s", fault.ErrNoMuxer, wire.Yamux)
	} else if err != nil {
		return fmt.Errorf("agree on a muxer: %w", err)
	}
	return nil
}

// open announces the session, if its peer may connect. It takes the lock.
func (s *Session) open() error {
	if err := s.checkCaller(); err != nil {
		return errors.Join(err, muxer.CloseWithError(s.muxer, fault.ErrNotAdmitted))
	}
	var err error
	s.locked(func() {
		err = s.Announce()
		if err == nil {
			s.timer = time.AfterFunc(s.Env.IdleTimeout, func() { s.locked(s.onTimer) })
		}
	})
	switch {
	case errors.Is(err, session.ErrForbidden):
		return errors.Join(err, muxer.CloseWithError(s.muxer, fault.ErrNotAdmitted))
	case errors.Is(err, route.ErrLimit):
		return errors.Join(err, muxer.CloseWithError(s.muxer, route.ErrLimit))
	}
	return err
}

// checkCaller says why a peer that has dialled may not connect.
func (s *Session) checkCaller() error {
	id := s.Identity()
	if id.Outbound {
		return nil
	}
	if err := s.Env.CheckPath(id); err != nil {
		return err
	}
	if err := s.Env.Host.Admit(id.Peer); err != nil {
		return err
	}
	return s.Env.CheckGate(id)
}

// Steps implements session.Kind.
func (s *Session) Steps() []route.Step { return s.steps }
