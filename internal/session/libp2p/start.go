package libp2p

import (
	"context"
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

// Shared is what all of a node's stock sessions have in common.
type Shared struct {
	Env                       *session.Env
	PeerTimeout, CloseTimeout time.Duration

	limits route.Limits
}

// New returns the shared part for a node whose router exists.
func New(env *session.Env, peerTimeout, closeTimeout time.Duration) *Shared {
	return &Shared{Env: env, PeerTimeout: peerTimeout, CloseTimeout: closeTimeout, limits: env.Router.Limits()}
}

// Start makes a session of a secured chain, under its connection's lock. Either
// Env.Host.Opened or failed follows.
func (sh *Shared) Start(chain *route.Chain, failed func(error)) {
	conn := chain.Conn()
	security, _ := route.SecurityKey.Get(chain.Context())
	s := &Session{
		Shared: sh, conn: conn, steps: chain.Steps(),
		streams: map[*stream]struct{}{}, senders: map[*sender]struct{}{}, shared: map[session.Key]*sender{},
		identity: session.Identity{
			Peer: chain.Context().Peer(), Key: security.Key, Binding: security.Binding,
			Local: conn.Context().Source(), Remote: conn.Remote(), Outbound: conn.Outbound(), Libp2p: true,
		},
	}
	s.liveness, _ = route.LivenessKey.Get(chain.Context())
	s.account, _ = budget.Key.Get(chain.Context())
	s.initPlaces()
	s.context.Inherit(chain.Context())
	s.context.SetProvided(session.Default)
	var pipe net.Conn
	unusable := s.useOwnMuxer(chain)
	if s.muxer != nil {
		chain.Attach(silent{})
	} else {
		pipe = chain.Pipe()
	}
	go func() {
		defer conn.Close()
		err := unusable
		if err == nil {
			err = s.open(pipe, security.Muxer)
		}
		if err != nil {
			sh.Env.Logger.Debug("gave up a libp2p connection", "peer", s.identity.Peer, "error", err)
			failed(err)
			return
		}
		s.accept()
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

// keepingUp is so little unread that the stream is not what fills the node's memory.
const keepingUp = 64 << 10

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

// open starts yamux, unless pipe is nil, and announces the session.
func (s *Session) open(pipe net.Conn, agreed string) (err error) {
	if pipe != nil {
		if agreed == "" {
			if err := s.agreeOnYamux(pipe); err != nil {
				s.Env.Router.Drop(drop.Handshake)
				return err
			}
		}
		limits := yamux.Limits{Streams: s.Env.Channels + spareStreams, Account: s.account, Shed: s.waiting.shed, Timeout: s.PeerTimeout}
		s.muxer, err = yamux.New(pipe, s.liveness, s.identity.Outbound, limits)
		if err != nil {
			return err
		}
		s.steps = append(s.steps, route.Step{Name: "yamux", Adds: multiplex.Multiplexed})
	}
	if !s.identity.Outbound {
		if err := s.Env.Host.Admit(s.identity.Peer); err != nil {
			return errors.Join(err, muxer.CloseWithError(s.muxer, fault.ErrNotAdmitted))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.Env.Host.Opened(s); err != nil {
		return err
	}
	s.handlers, s.cancelHandlers = context.WithCancel(context.Background())
	s.timer = time.AfterFunc(s.Env.IdleTimeout, s.tick)
	return nil
}

// spareStreams is room in the muxer for streams that we have closed and the peer has not.
const spareStreams = 256

// agreeOnYamux picks the muxer when the security handshake has not.
func (s *Session) agreeOnYamux(pipe net.Conn) (err error) {
	pipe.SetDeadline(time.Now().Add(s.limits.HandshakeTimeout))
	defer pipe.SetDeadline(time.Time{})
	if !s.identity.Outbound {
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
