package native

// Requests that handlers make back to their caller are how two nodes deadlock. Each end
// knows half of such a cycle, so the end whose nested requests get no answer tells the other.

import (
	"time"

	"github.com/missive/missive/internal/wire/pb"
)

// remindEvery is how often the peer is told, while no reply comes.
const remindEvery = 500 * time.Millisecond

// countCall counts a request of ours, made by from's handler unless that is nil.
func (c *sender) countCall(from *served, n int) {
	s := c.s
	s.calling += n
	s.env.Calls.Add(int64(n))
	if from == nil || from.in.s != s {
		return
	}
	from.in.quota.CallingBack += n
	s.callingBack += n
	c.nested += n
	if c.nested > 0 && !c.reminding && s.features&featureBlocked != 0 {
		c.remindSoon()
	}
}

func (c *sender) remindSoon() {
	c.reminding = true
	replies := c.replies
	time.AfterFunc(remindEvery, func() {
		c.s.conn.Lock()
		defer c.s.conn.Unlock()
		c.reminding = false
		if c.nested == 0 || c.err != nil {
			return
		}
		if c.replies == replies && c.s.controlHasRoom() {
			c.s.tell(&pb.Control{Kind: &pb.Control_Blocked{Blocked: &pb.Blocked{Channel: new(uint64(c.id))}}})
		}
		c.remindSoon()
	})
}

// hearBlocked takes the peer's word that its handlers wait for requests on this channel.
func (in *inbox) hearBlocked() {
	if in.err == nil {
		in.joinQuota()
		in.quota.BlocksPeerUntil = time.Now().Add(3 * remindEvery)
	}
}

func (in *inbox) joinQuota() {
	if in.quota == nil {
		in.quota = in.s.requests.Join(in.protocol)
	}
}
