package mesh

// A full peer refers a newcomer to members that have room. Any of those may have crashed
// in the last 20 s without being noticed, so the newcomer waits only briefly for each.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/wire"
)

const (
	referrals    = 3 // in one refusal
	maxReferrals = 8 // followed in a row
	// minReferralWait is how long a referral has to answer before the next is tried as well.
	// On a slow path it has twice as long as the refusal took.
	minReferralWait = 150 * time.Millisecond
)

var errFull = fmt.Errorf("%w: no room for another neighbour", missive.ErrLimit)

// A fullError is a peer's refusal for lack of room, with the members to try instead.
type fullError struct{ referrals []missive.Addr }

func (*fullError) Error() string { return errFull.Error() }

func (*fullError) Unwrap() error { return errFull }

// refer picks members that have room, at random. The last is the one of longest tenure,
// which is the likeliest to be there still.
func (m *Mesh) refer(l *link) (addrs []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	picks := m.table.Pick(graph.MaxRecords, func(r *graph.Record, member bool) bool { return member && r.ID != l.peer && m.hasRoom(r) })
	if len(picks) > referrals {
		now := time.Now()
		oldest := slices.MaxFunc(picks[referrals-1:], func(a, b *graph.Record) int {
			return cmp.Compare(m.table.Tenure(now, a.Tag), m.table.Tenure(now, b.Tag))
		})
		picks = append(picks[:referrals-1], oldest)
	}
	for _, r := range picks {
		if text := addrOf(r).String(); len(text) < wire.MaxHeader/(referrals+1) {
			addrs = append(addrs, text)
		}
	}
	return addrs
}

// dialOrReferrals dials a contact, and returns its answer. If it is full, this walks from
// one full peer to the next until one has room. If none has, and some did not answer, the
// contact is asked to make room.
func (m *Mesh) dialOrReferrals(contact missive.Addr, needed bool) error {
	start := time.Now()
	refusal := m.dial(contact, needed)
	full, ok := errors.AsType[*fullError](refusal)
	if !ok || len(full.referrals) == 0 {
		return refusal
	}
	timeout := max(2*time.Since(start), minReferralWait)
	untried, silent := full.referrals, 0
	results := make(chan error, maxReferrals)
	for i := 0; i < maxReferrals && silent < referrals && len(untried) > 0; i++ {
		to := untried[0]
		untried = untried[1:]
		m.running.Go(func() { results <- m.dial(to, false) })
		select {
		case err := <-results:
			if err == nil {
				return refusal
			}
			if full, ok := errors.AsType[*fullError](err); ok {
				untried = slices.Concat(full.referrals, untried)
			}
		case <-time.After(timeout):
			silent++
		}
	}
	if silent == 0 || needed {
		return refusal
	}
	return m.dial(contact, true)
}
