package chaos

// A hole is a reliable message that Send accepted and that never reached the peer's node.
// Two parties are owed a report of it: whoever flushes, and whoever sends next.

import (
	"fmt"
	"slices"
)

func (k *checker) checkHoles() {
	var controls []call // few, so that each hole may search them
	lanes := map[lane][]call{}
	for _, c := range k.calls {
		switch {
		case c.accepted():
			lanes[c.lane()] = append(lanes[c.lane()], c)
		case c.method == send && len(c.reported) == 0, c.method == request, c.method == stream:
		default:
			controls = append(controls, c)
		}
	}
	drops := k.closingDrops
	for _, m := range k.calls {
		if !m.accepted() || m.mode == unreliable || m.mode == datagram || len(k.runsOf[m.id]) > 0 {
			continue
		}
		var found []violation
		var next run // by its start, m had met its fate
		if i := slices.IndexFunc(controls, func(c call) bool { return hides(c, m, controls) }); i >= 0 {
			found = append(found, hiding(m, controls[i], controls))
		}
		if n, ok := k.successor(m, lanes[m.lane()]); ok {
			next = k.runsOf[n.id][0]
			if !reportedBy(controls, m, n.end, send) {
				found = append(found, k.passing(m, n, controls))
			}
		}
		switch peer := 1 - m.node.side; {
		case len(found) == 0, unserved(m, next.begin, controls):
		case drops[peer] > 0 && cutShort(m, controls):
			drops[peer]--
		default:
			k.found = append(k.found, found...)
		}
	}
}

// hides reports whether c owed a report of the lost message m, and gave none.
func hides(c, m call, controls []call) bool {
	if c.node != m.node || !m.end.before(c.begin) || !c.end.came() {
		return false
	}
	switch c.method {
	case flush: // one that failed for another cause, such as a closed node, has promised nothing
		return !c.vague && !reportedBy(controls, m, c.end, flush, disconnect, closeNode)
	case disconnect, closeNode: // these report what nobody has been told
		return !reportedBy(controls, m, c.end, flush, disconnect, closeNode, send)
	}
	return false
}

// hiding describes c's silence about the hole at m.
func hiding(m, c call, controls []call) violation {
	v := violation{unreported, fmt.Sprintf("#%d was lost, and %s #%d did not say so", m.id, c.method, c.id), []int{m.id, c.id}}
	if reportedBy(controls, m, c.end, send) {
		v.text += "; a Send took the report"
	}
	return v
}

// reportedBy reports whether one of methods may have told of m's loss by then.
func reportedBy(controls []call, m call, then moment, methods ...method) bool {
	return slices.ContainsFunc(controls, func(c call) bool {
		return c.node == m.node && c.touches(m.begin, then) && slices.Contains(c.reported, m.protocol) && slices.Contains(methods, c.method)
	})
}

// successor returns the first Send to return of those that came after m in order, and
// were handled. Whatever is owed by its end is owed by that of the others.
func (k *checker) successor(m call, lane []call) (first call, ok bool) {
	if m.mode != ordered {
		return call{}, false
	}
	for _, n := range lane {
		if m.end.before(n.begin) && len(k.runsOf[n.id]) > 0 && n.end.before(first.end) {
			first, ok = n, true
		}
	}
	return first, ok
}

// passing describes the delivery of n past the hole at m.
func (k *checker) passing(m, n call, controls []call) violation {
	v := violation{passed, fmt.Sprintf("#%d was lost, and #%d was delivered with no Send saying so", m.id, n.id), []int{m.id, n.id}}
	for _, other := range []method{flush, disconnect} {
		if reportedBy(controls, m, n.end, other) {
			v.text += fmt.Sprintf("; a %s took the report", other)
			return v
		}
	}
	if receiver := k.runsOf[n.id][0].node; receiver.life > 0 && !k.heard(receiver, m) {
		v.rule = passedRestart
	}
	return v
}

// heard reports whether receiver handled anything that m's node had sent before m.
func (k *checker) heard(receiver node, m call) bool {
	return slices.ContainsFunc(k.runs, func(r run) bool {
		return r.node == receiver && r.call >= 0 && k.calls[r.call].node == m.node && k.calls[r.call].end.before(m.begin)
	})
}

// unserved reports whether the peer may have been without a handler when m's turn came,
// which was before until. Then m may have reached the node.
func unserved(m call, until moment, controls []call) bool {
	for i, removal := range controls {
		if removal.method != unhandle || removal.node.side == m.node.side || removal.protocol != m.protocol {
			continue
		}
		gap := span{begin: removal.begin}
		for _, c := range controls[i:] {
			if c.method == handle && c.node == removal.node && c.protocol == m.protocol && removal.end.before(c.begin) {
				gap.end = c.end
				break
			}
		}
		if gap.touches(m.begin, until) {
			return true
		}
	}
	return false
}

// cutShort reports whether the peer said, once m may have arrived, that it had closed
// with work left over.
func cutShort(m call, controls []call) bool {
	return slices.ContainsFunc(controls, func(c call) bool {
		return (c.method == closeNode || c.method == disconnect) && c.node.side != m.node.side && c.vague && m.begin.before(c.end)
	})
}
