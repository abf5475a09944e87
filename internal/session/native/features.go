package native

import "github.com/missive/missive/internal/base/budget"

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

	allFeatures = featureSpareChannels | featureBlocked | featureLapsingGrants | featurePaths
)

// agree takes the features that the peer has named, and the session's id.
func (s *Session) agree(theirs uint32, id uint64) {
	s.features = theirs & allFeatures
	if s.features&featurePaths == 0 {
		id = 0
	}
	s.id.Store(id)
	s.agreed.Store(true)
	if s.paths != nil {
		s.paths.SetMobile(id != 0)
	}
	account, _ := budget.Key.Get(s.Conn.Context())
	account.MayLapse = s.features&featureLapsingGrants != 0
	if s.features&featureSpareChannels != 0 {
		s.AllowSpareChannels()
	}
}
