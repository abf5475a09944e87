package native

// Negotiating a connection that is to be another path of a session. The request names the session,
// and only the peer and the process that have it can resume it.
//
// An initiator does not wait for its first response. If that path fails first, the responder may
// never have heard of the session. It may then begin it on the next path, if the security handshake
// of the first showed which process it is, and so that no other has run the early data.

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/protocolid"
	"github.com/missive/missive/route"
)

var (
	errNoSession = errors.New("no such session")
	errTooSoon   = errors.New("the response that may name this session has yet to arrive")
)

// newSessionID returns an id that both ends of a connection know, if its encryption has a binding.
func newSessionID(binding []byte) uint64 {
	var id [8]byte
	rand.Read(id[:])
	copy(id[:], binding)
	return binary.BigEndian.Uint64(id[:]) | 1
}

// Resume implements session.Mobile.
func (s *Session) Resume(chain *route.Chain, done func(error)) error {
	n := &negotiation{s: newSession(s.Env, chain), resumes: s, failed: done}
	if n.s.Identity().Libp2p {
		return session.RefusalError{Cause: session.ErrRestarted}
	}
	if err := n.prepareRequest(n.s.muxers()); err != nil {
		return err
	}
	n.request.Resumes = new(s.ID())
	if s.side == multiplex.ByResponder {
		n.request.BeganOn = s.beganOn()
	} else if !s.agreed.Load() {
		n.request.BeginsAt = new(s.Instance())
		s.mayBeginOn(n.s.Identity().Binding)
	}
	return n.run()
}

func (s *Session) mayBeginOn(binding []byte) {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	s.beginnings = append(s.beginnings, binding)
}

// beganOn returns the binding for a request or a response, where even an empty one must be present.
func (s *Session) beganOn() []byte { return append([]byte{}, s.Identity().Binding...) }

// checkBeginning is for a session that the peer has begun on another connection than our first.
func (s *Session) checkBeginning(binding []byte) error {
	switch {
	case !slices.ContainsFunc(s.beginnings, func(ours []byte) bool { return bytes.Equal(ours, binding) }):
		return fmt.Errorf("%w: it names a connection on which the session cannot have begun", route.ErrMalformed)
	case s.agreed.Load() || s.paths.HasHeard():
		// On the first path it answered 0-RTT data, or acknowledged what it had refused. That is lost.
		return session.ErrForgotten
	}
	return nil
}

// findSession looks up the session that a request is for. It returns its id, and the session if
// it has begun.
func (n *negotiation) findSession(request *pb.ConnectionRequest) (id uint64, known *Session, err error) {
	s := n.s
	if request.GetFeatures()&featurePaths == 0 || request.GetConnType() != pb.ConnectionType_MULTIPLEXED {
		return 0, nil, nil
	}
	resumes := request.GetResumes() != 0
	id = request.GetResumes()
	if !resumes {
		id = newSessionID(s.Identity().Binding)
	}
	found, ended := s.Env.Host.Resumable(s.Identity().Peer, id)
	known, _ = found.(*Session)
	switch {
	case resumes && !s.Conn.Proven():
	case known != nil && resumes && known.Instance() == request.GetInstance():
		return id, known, nil
	case ended != nil:
		return 0, nil, fmt.Errorf("%w: %w", errNoSession, ended)
	case known == nil && (!resumes || request.GetBeginsAt() == s.Env.Instance):
		return id, nil, nil
	case known == nil && s.Env.Host.AwaitsResponse(s.Identity().Peer):
		return 0, nil, errTooSoon
	}
	return 0, nil, errNoSession
}

// checkResumed takes the response to a request that resumes a session.
func (n *negotiation) checkResumed(response *pb.ConnectionResponse) error {
	status := response.GetStatus()
	switch {
	case status != pb.ConnectionResponse_OK && status != pb.ConnectionResponse_ERR_NO_SESSION:
		return nil
	case response.GetInstance() != n.resumes.Instance():
		return session.RefusalError{Cause: session.ErrRestarted}
	case status != pb.ConnectionResponse_OK && response.Kicked != nil:
		return session.RefusalError{Cause: fault.Kick(response.GetKicked())}
	case status != pb.ConnectionResponse_OK && response.CloseCode != nil:
		return session.RefusalError{Cause: fault.PeerClosed(uint64(response.GetCloseCode()))}
	case status != pb.ConnectionResponse_OK:
		return session.RefusalError{Cause: session.ErrForgotten}
	case response.GetSession() != n.resumes.ID():
		return fmt.Errorf("%w: it answers for another session", route.ErrMalformed)
	}
	n.joins = n.resumes
	n.beganOn = response.GetBeganOn()
	return nil
}

// join makes the chain a path of the session that was agreed on.
func (n *negotiation) join(chain *route.Chain) error {
	s := n.joins
	chain.Conn().Join(s.Conn)
	// The peer may say so on several paths, in any order. The first rebinds the session.
	beganElsewhere := n.beganOn != nil && !bytes.Equal(n.beganOn, s.Identity().Binding)
	if beganElsewhere {
		if err := s.checkBeginning(n.beganOn); err != nil {
			s.paths.Close(err)
		}
	}
	s.beginnings = nil
	if err := s.paths.Add(chain, n.resumes == s); err != nil {
		return err
	}
	if beganElsewhere {
		s.Rebind(n.beganOn)
		s.paths.KeepOnlyNewest()
	}
	if !s.agreed.Load() {
		s.agree(n.s.features, s.ID())
		s.takeTable(n.s.peerTable)
	}
	n.fail(nil)
	return nil
}

// takeTable takes the table of the handshake, unless a later one has overtaken it.
func (s *Session) takeTable(table protocolid.Table) {
	if !s.peerTableIsNew {
		s.peerTable = table
	}
}
