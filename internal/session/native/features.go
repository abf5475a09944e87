package native

import (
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
)

// ownFeatures leaves out what a user's connection layer or UDP transport may not expect: those can
// count on nothing being larger than the transport's MTU.
func ownFeatures(env *session.Env) uint32 {
	features := featureSpareChannels | featureBlocked | featureLapsingGrants | featurePaths
	switch {
	case env.Stack.HasUsersConnLayer():
		return features
	case env.Stack.JumboUDP:
		return features | featurePathFrames | featureJumbo
	}
	return features | featurePathFrames
}

// configureBond follows both the agreement and the making of the bond, whichever is last.
func (s *Session) configureBond() {
	s.paths.SetMobile(s.ID() != 0)
	s.paths.Extend(path.Extensions{Frames: s.features&featurePathFrames != 0, Jumbo: s.features&featureJumbo != 0})
}

// agree takes the features that the peer has named, and the session's id.
func (s *Session) agree(theirs uint32, id uint64) {
	s.features = theirs & ownFeatures(s.Env)
	if s.features&featurePaths == 0 {
		id = 0
	}
	s.id.Store(id)
	s.agreed.Store(true)
	if s.paths != nil {
		s.configureBond()
	}
	account, _ := budget.Key.Get(s.Conn.Context())
	account.MayLapse = s.features&featureLapsingGrants != 0
	if s.features&featureSpareChannels != 0 {
		s.AllowSpareChannels()
	}
}
