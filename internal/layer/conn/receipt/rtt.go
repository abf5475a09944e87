package receipt

import "time"

// An rttMeter times one message or ping at a time, until the receipt that answers it.
type rttMeter struct {
	rtt time.Duration

	sentAt time.Time // zero if nothing is being timed
	count  uint64    // that the receipt must have
	// slack is how long the peer may delay that receipt, for it does not say how long it did.
	slack time.Duration
}

func (m *rttMeter) idle() bool { return m.sentAt.IsZero() }

func (m *rttMeter) start(now time.Time, count uint64, slack time.Duration) {
	m.sentAt, m.count, m.slack = now, count, slack
}

// onReceipt moves the estimate no further than the sample requires.
func (m *rttMeter) onReceipt(now time.Time, count uint64) {
	if m.idle() || count < m.count {
		return
	}
	sample := now.Sub(m.sentAt)
	m.sentAt = time.Time{}
	if m.rtt == 0 || m.rtt > sample {
		m.rtt = sample
	}
	m.rtt = max(m.rtt, sample-m.slack)
}
