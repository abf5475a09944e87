package quic

// The library buffers what a stream's reader has not taken, and does not say how much. So
// the ledger works that out from the trace too.

import (
	"github.com/quic-go/quic-go/qlog"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/muxer"
)

// keepingUp is so little unread that the stream is not what fills the buffer.
const keepingUp = 64 << 10

var _ muxer.Metered = (*conn)(nil)

// unread is the receiving half of a stream's account.
type unread struct {
	received, read int64
	counted        int
	refuse         func() // nil once the stream is read no more
}

// Meter implements muxer.Metered.
func (c *conn) Meter(memory *budget.Account, refused func()) {
	c.ledger.mu.Lock()
	defer c.ledger.mu.Unlock()
	c.ledger.memory, c.ledger.refused = memory, refused
}

func (l *ledger) arrived(f *qlog.StreamFrame) {
	a := l.accounts[f.StreamID]
	if l.memory == nil || a == nil || a.refuse == nil {
		return
	}
	a.received = max(a.received, f.Offset+f.Length)
	l.count(&a.unread)
	if a.counted > keepingUp && l.memory.NodeIsOver() {
		go a.refuse() // this is the connection's own goroutine
		go l.refused()
		l.forget(&a.unread)
	}
}

func (l *ledger) consumed(a *account, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a.read += int64(n)
	l.count(&a.unread)
}

// forget stops counting a stream.
func (l *ledger) forget(u *unread) {
	u.received, u.refuse = 0, nil
	l.count(u)
}

func (l *ledger) count(u *unread) {
	if now := int(max(0, u.received-u.read)); now != u.counted {
		l.memory.Add(now - u.counted)
		u.counted = now
	}
}
