package route

import "time"

// deadlines is a heap of a connection's hops that wait for a Tick, the earliest first.
type deadlines []*Hop

func (d deadlines) Len() int { return len(d) }

func (d deadlines) Less(i, j int) bool { return d[i].deadline.Before(d[j].deadline) }

func (d deadlines) Swap(i, j int) {
	d[i], d[j] = d[j], d[i]
	d[i].timedAt, d[j].timedAt = i, j
}

func (d *deadlines) Push(x any) {
	h := x.(*Hop)
	h.timedAt = len(*d)
	*d = append(*d, h)
}

func (d *deadlines) Pop() any {
	last := len(*d) - 1
	h := (*d)[last]
	(*d)[last] = nil
	*d = (*d)[:last]
	return h
}

// due appends the hops at and under i whose deadlines have come.
func (d deadlines) due(hops []*Hop, i int, now time.Time) []*Hop {
	if i >= len(d) || d[i].deadline.After(now) {
		return hops
	}
	hops = append(hops, d[i])
	return d.due(d.due(hops, 2*i+1, now), 2*i+2, now)
}
