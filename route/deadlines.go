package route

import "time"

// timed is a hop as an element of its connection's heap of deadlines.
type timed Hop

func (t *timed) Less(other *timed) bool { return t.deadline.Before(other.deadline) }

func (t *timed) SetIndex(i int) { t.heapIndex = int32(i) }

// due appends the hops whose deadlines have come, from the heap's element i and those under it.
func (c *Conn) due(hops []*Hop, i int, now time.Time) []*Hop {
	if i >= len(c.timed) || c.timed[i].deadline.After(now) {
		return hops
	}
	hops = append(hops, (*Hop)(c.timed[i]))
	return c.due(c.due(hops, 2*i+1, now), 2*i+2, now)
}
