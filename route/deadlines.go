package route

import "time"

// An instant is a time as the router's age, in a third of the room.
type instant time.Duration

const never instant = 0

func (r *Router) instantOf(t time.Time) instant {
	if t.IsZero() {
		return never
	}
	return instant(max(t.Sub(r.born), 1))
}

func (r *Router) timeOf(i instant) time.Time { return r.born.Add(time.Duration(i)) }

// timed is a hop as an element of its connection's heap of deadlines.
type timed Hop

func (t *timed) Less(other *timed) bool { return t.deadline < other.deadline }

func (t *timed) SetIndex(i int) { t.heapIndex = int32(i) }

// due appends the hops whose deadlines have come, from the heap's element i and those under it.
func (c *Conn) due(hops []*Hop, i int, now instant) []*Hop {
	if i >= len(c.timed) || c.timed[i].deadline > now {
		return hops
	}
	hops = append(hops, (*Hop)(c.timed[i]))
	return c.due(c.due(hops, 2*i+1, now), 2*i+2, now)
}
