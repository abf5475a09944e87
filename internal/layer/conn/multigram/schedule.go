package multigram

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

// quantum is one channel's turn within its class.
const quantum = 16 << 10

func classOf(priority int) int { return normal - max(-1, min(priority, 1)) }

type scheduler struct {
	ready [classes]queue.Ring[*channel]
	spent [classes]int
	turn  int // what the channel being pulled may still send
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
		if !waiting || s.owedTurn() {
			break
		}
		s.spent = [classes]int{}
	}
	// Whoever has no turn may still have to grant credit.
	s.turn = 0
	for class := range classes {
		for i := range s.ready[class].Len() {
			if c := *s.ready[class].At(i); c.woken {
				s.visit(c)
			}
		}
	}
}

// owedTurn reports whether a class with a share left waits for the carrier.
func (s *stage) owedTurn() bool {
	for class := range classes {
		if s.spent[class] < shares[class] && s.ready[class].Len() > 0 {
			return true
		}
	}
	return false
}

// serve gives the channels of a class turns until its share is spent or none can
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
		s.turn = quantum
		s.visit(c)
		if used := quantum - s.turn; used > 0 {
			s.spent[class] += used
			sent, idle = true, 0
		} else if c.refused || c.woken {
			idle++
		}
		c.queued = false
		if !c.closed && (c.refused || c.woken) {
			s.enqueue(c)
		}
	}
	return sent
}

func (s *stage) visit(c *channel) {
	c.woken, c.refused = false, false
	if c.closed {
		return
	}
	if c.announce {
		c.sendHeader()
	}
	c.hop.Pull()
}
