package native

// Requests that handlers make back to their caller are how two nodes deadlock. Each end
// knows half of such a cycle, so the end whose nested requests get no reply sends Blocked.

import (
	"time"

	"github.com/missive/missive/internal/wire/pb"
)

// blockedInterval is how often that is sent, while no reply comes.
const blockedInterval = 500 * time.Millisecond

// countCall counts a request of ours, made by from's handler unless that is nil.
func (c *sender) countCall(from *served, n int) {
	s := c.s
	s.CountCall(n)
	if from == nil || from.in.s != s {
		return
	}
	from.in.quota.CallingBack += n
	s.nestedCalls += n
	c.nested += n
	if c.nested > 0 && !c.blockedTimer && s.has(featureBlocked) {
		c.startBlockedTimer()
	}
}

func (c *sender) startBlockedTimer() {
	c.blockedTimer = true
	replies := c.replies
	time.AfterFunc(blockedInterval, func() {
		c.s.Conn.Lock()
		defer c.s.Conn.Unlock()
		c.blockedTimer = false
		if c.nested == 0 || c.err != nil {
			return
		}
		if c.replies == replies && c.s.controlHasRoom() {
			c.s.sendControl(&pb.Control{Kind: &pb.Control_Blocked{Blocked: &pb.Blocked{Channel: new(uint64(c.id))}}})
		}
		c.startBlockedTimer()
	})
}

// onBlocked takes the peer's claim that its handlers wait for requests on this channel.
func (in *inbox) onBlocked() {
	if in.err == nil {
		in.joinQuota()
		in.quota.BlocksPeerUntil = time.Now().Add(3 * blockedInterval)
	}
}
