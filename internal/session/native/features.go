package native

import (
	"cmp"
	"context"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/layer/conn/path"
	"github.com/missive/missive/internal/session"
)

// Features are what the first release lacks. The request offers them, and the response
// lists those that both ends have.
const (
	// The sender accepts a few channels beyond its limit, for when one protocol has them all.
	featureSpareChannels uint32 = 1 << iota
	// It understands the control message Blocked.
	featureBlocked
	// It gives up a grant of credit that lapses.
	featureLapsingGrants
	// Its sessions outlive their connections.
	featurePaths
	// Its datagram paths take runs and lazy frames.
	featurePathFrames
	// They take packets up to the interface's MTU, and acknowledge those at once.
	featureJumbo
	// It takes timed and coded records, channels of latest messages, kicks, and a final GoAway.
	featureServing
	// It takes libp2p's error codes: in a Reset, and in the control message Close.
	featureCodes
)

// EarlyFeatures are those that a security handshake may name, for a dialer to use before the response.
const EarlyFeatures = featureServing

// ownFeatures leaves out what a user's connection layer or UDP transport may not expect: those can
// count on nothing being larger than the transport's MTU.
func ownFeatures(env *session.Env) uint32 {
	features := featureSpareChannels | featureBlocked | featureLapsingGrants | featurePaths | featureServing | featureCodes
	switch {
	case env.Stack.HasUsersConnLayer():
		return features
	case env.Stack.JumboUDP:
		return features | featurePathFrames | featureJumbo
	}
	return features | featurePathFrames
}

func (s *Session) has(feature uint32) bool { return s.features&feature != 0 }

// awaitEarlyFeatures waits for the peer's response, unless its security handshake has named those.
func (s *Session) awaitEarlyFeatures(ctx context.Context) error {
	return s.Await(ctx, func() bool { return s.knowsEarlyFeatures || s.Err() != nil })
}

// IsFirstRelease implements session.Versioned.
func (s *Session) IsFirstRelease(ctx context.Context) (bool, error) {
	s.Conn.Lock()
	defer s.Conn.Unlock()
	if err := s.awaitEarlyFeatures(ctx); err != nil || !s.knowsEarlyFeatures {
		return false, cmp.Or(err, s.Err())
	}
	return !s.has(featureServing), nil
}

// configureBond follows both the agreement and the making of the bond, whichever is last.
func (s *Session) configureBond() {
	s.paths.SetMobile(s.ID() != 0)
	s.paths.Extend(path.Extensions{Frames: s.has(featurePathFrames), Jumbo: s.has(featureJumbo)})
}

// agree takes the features that the peer has named, and the session's id.
func (s *Session) agree(theirs uint32, id uint64) {
	s.features = theirs & ownFeatures(s.Env)
	if !s.has(featurePaths) {
		id = 0
	}
	s.id.Store(id)
	s.agreed.Store(true)
	s.knowsEarlyFeatures = true
	s.Changed.Broadcast()
	if s.paths != nil {
		s.configureBond()
	}
	account, _ := budget.Key.Get(s.Conn.Context())
	account.MayLapse = s.has(featureLapsingGrants)
	if s.has(featureSpareChannels) {
		s.AllowSpareChannels()
	}
	s.sendHeldResets()
}
