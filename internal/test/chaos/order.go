package chaos

import (
	"fmt"
	"slices"
)

// checkOrder goes through the runs of each lane at each receiver. Nothing orders the
// runs of two lives: here a node that has crashed goes on, cut off.
func (k *checker) checkOrder() {
	type inbox struct {
		lane
		to node
	}
	type front struct {
		newest  call // of those whose handlers have started, the last to be called
		longest run  // of the one-way runs so far, the last to end
	}
	fronts := map[inbox]*front{}
	for _, r := range slices.SortedFunc(slices.Values(k.runs), byBegin) {
		if r.call < 0 {
			continue
		}
		c := k.calls[r.call]
		if c.mode == replaySafe || c.method != send && (c.method != request || !c.mode.isOrdered() || !c.mode.isReliable()) {
			continue
		}
		f := fronts[inbox{c.lane(), r.node}]
		if f == nil {
			f = &front{newest: c}
			fronts[inbox{c.lane(), r.node}] = f
		}
		busy := f.longest.begin.came() && r.begin.before(f.longest.end)
		switch running := k.calls[f.longest.call]; {
		case busy && c.method == send:
			k.add(overlapped, fmt.Sprintf("#%d and #%d were handled at once", running.id, c.id), running.id, c.id)
		case busy && running.accepted() && running.end.before(c.begin):
			k.add(requestTooSoon, fmt.Sprintf("request #%d started while #%d was handled", c.id, running.id), running.id, c.id)
		}
		if c.accepted() && c.mode.isOrdered() && c.end.before(f.newest.begin) {
			broken := overtaken
			if f.newest.method == request {
				broken = requestTooSoon
			}
			k.add(broken, fmt.Sprintf("#%d was handled before #%d", f.newest.id, c.id), c.id, f.newest.id)
		}
		if f.newest.begin.before(c.begin) {
			f.newest = c
		}
		if c.method == send && (!f.longest.begin.came() || f.longest.end.before(r.end)) {
			f.longest = r
		}
	}
}
