package multigram

// The scheduler is weighted round robin at two levels. The classes of priority share each
// round by bytes, and within a class the channels are served in rotation, a quantum at a time.

import "github.com/missive/missive/internal/base/queue"

// Classes of priority.
const (
	urgent = iota
	normal
	background
	classes
)

// shares is how many bytes each class may send in a round. An earlier class goes
// first until its share is spent, so urgent messages overtake, and nothing starves.
var shares = [classes]int{256 << 10, 64 << 10, 16 << 10}

// quantum is how many bytes a channel may send before the next of its class is served.
const quantum = 16 << 10

func classOf(priority int) int { return normal - max(-1, min(priority, 1)) }

type scheduler struct {
	ready     [classes]queue.Ring[*channel]
	spent     [classes]int
	allowance int // the bytes that the channel being pulled may still send
}

func (s *scheduler) enqueue(c *channel) {
	if !c.queued {
		c.queued = true
		s.ready[c.class].Push(c)
	}
}

func (s *stage) Pull() {
	for {
		sent, waiting := false, false
		for class := range classes {
			if s.spent[class] < shares[class] {
				sent = s.serve(class) || sent
			} else {
				waiting = waiting || s.ready[class].Len() > 0
			}
		}
		if sent {
			continue
		}
		// The round ends when those who have a share left have nothing to send.
		if !waiting || s.shareBlocked() {
			break
		}
		s.spent = [classes]int{}
	}
	// A channel that may send no data may still have to grant credit.
	s.allowance = 0
	for class := range classes {
		for i := range s.ready[class].Len() {
			if c := *s.ready[class].At(i); c.woken {
				s.pullChannel(c)
			}
		}
	}
}

// shareBlocked reports whether a class with a share left waits for the carrier.
func (s *stage) shareBlocked() bool {
	for class := range classes {
		if s.spent[class] < shares[class] && s.ready[class].Len() > 0 {
			return true
		}
	}
	return false
}

// serve serves the channels of a class in rotation until its share is spent or none can
// send, and reports whether any did.
func (s *stage) serve(class int) (sent bool) {
	ready := &s.ready[class]
	for idle := 0; idle < ready.Len() && s.spent[class] < shares[class]; {
		c := ready.Pop()
		if !c.closed && !c.carrierRoom(c.hop.Need().Props) {
			ready.Push(c)
			idle++
			continue
		}
		s.allowance = quantum
		s.pullChannel(c)
		if used := quantum - s.allowance; used > 0 {
			s.spent[class] += used
			sent = true
			idle = 0
		} else if c.blocked || c.woken {
			idle++
		}
		c.queued = false
		if !c.closed && (c.blocked || c.woken) {
			s.enqueue(c)
		}
	}
	return sent
}

// pullChannel sends what c has ready, within the allowance.
func (s *stage) pullChannel(c *channel) {
	c.woken = false
	c.blocked = false
	if c.closed {
		return
	}
	if c.headerDue {
		c.sendHeader()
	}
	c.hop.Pull()
}
