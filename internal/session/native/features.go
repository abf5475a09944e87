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

	allFeatures = featureSpareChannels | featureBlocked | featureLapsingGrants
)

// agree takes the features that the peer has named.
func (s *Session) agree(theirs uint32) {
	s.features = theirs & allFeatures
	account, _ := budget.Key.Get(s.Conn.Context())
	account.MayLapse = s.features&featureLapsingGrants != 0
	if s.features&featureSpareChannels != 0 {
		s.AllowSpareChannels()
	}
}
