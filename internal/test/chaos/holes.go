package chaos

// A hole is a reliable message that Send accepted and that never reached the peer's node.
// It must be reported both to whoever flushes and to whoever sends next.

import (
	"fmt"
	"slices"
)

// A suspect is a message that was never handled, and what that breaks if it never arrived.
type suspect struct {
	message call
	breaks  []violation
}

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
	// Those that a closing peer may have dropped. If there are more than it counted, the
	// likelier holes are those that somebody was told of.
	var untold, told []suspect
	for _, m := range k.calls {
		if !m.accepted() || !m.mode.isReliable() || len(k.runsOf[m.id]) > 0 {
			continue
		}
		s, evidence := suspect{message: m}, moment{}
		if i := slices.IndexFunc(controls, func(c call) bool { return hides(c, m, controls) }); i >= 0 {
			s.breaks = append(s.breaks, hiding(m, controls[i], controls))
			evidence = controls[i].end
		}
		var next run
		if n, ok := k.successor(m, lanes[m.lane()]); ok {
			next = k.runsOf[n.id][0]
			if !reportedBy(controls, m, n.end, send) {
				s.breaks = append(s.breaks, passing(m, n, controls))
				evidence = n.end
			}
		}
		switch {
		case len(s.breaks) == 0, unserved(m, next, controls):
		case !cutShort(m, next, controls):
			k.found = append(k.found, s.breaks...)
		case reportedBy(controls, m, evidence, send, flush, disconnect):
			told = append(told, s)
		default:
			untold = append(untold, s)
		}
	}
	drops := k.closingDrops
	for _, s := range slices.Concat(untold, told) {
		peer := 1 - s.message.node.side
		drops[peer]--
		if drops[peer] < 0 {
			k.found = append(k.found, s.breaks...)
		}
	}
}

// hides reports whether c should have reported the lost message m, and did not.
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
		v.text += "; a Send did"
	}
	return v
}

// reportedBy reports whether one of methods may have reported m's loss by then.
func reportedBy(controls []call, m call, then moment, methods ...method) bool {
	return slices.ContainsFunc(controls, func(c call) bool {
		return c.node == m.node && c.touches(m.begin, then) && slices.Contains(c.reported, m.protocol) && slices.Contains(methods, c.method)
	})
}

// successor returns the first Send to return of those that came after m in order, and
// were handled. A report that is due by its end is due by the end of the others.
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
func passing(m, n call, controls []call) violation {
	v := violation{passed, fmt.Sprintf("#%d was lost, and #%d was delivered with no Send saying so", m.id, n.id), []int{m.id, n.id}}
	for _, other := range []method{flush, disconnect} {
		if reportedBy(controls, m, n.end, other) {
			v.text += fmt.Sprintf("; a %s did", other)
			return v
		}
	}
	return v
}

// couldDrop reports whether m may have been due for its handler at a receiver during gap.
// There it was due before next, its successor's run, if it has one.
func couldDrop(m call, receiver node, gap span, next run) bool {
	if receiver.side == m.node.side {
		return false
	}
	if receiver != next.node {
		next = run{}
	}
	return gap.touches(m.begin, next.begin)
}

// unserved reports whether m may have reached the peer's node while it had no handler.
func unserved(m call, next run, controls []call) bool {
	for i, removal := range controls {
		if removal.method != unhandle || removal.protocol != m.protocol {
			continue
		}
		gap := span{begin: removal.begin}
		for _, c := range controls[i:] {
			if c.method == handle && c.node == removal.node && c.protocol == m.protocol && removal.end.before(c.begin) {
				gap.end = c.end
				break
			}
		}
		if couldDrop(m, removal.node, gap, next) {
			return true
		}
	}
	return false
}

// cutShort reports whether m may have been among the messages that the peer said it had
// received and not handled.
func cutShort(m call, next run, controls []call) bool {
	return slices.ContainsFunc(controls, func(c call) bool {
		return (c.method == closeNode || c.method == disconnect) && c.vague && couldDrop(m, c.node, c.span, next)
	})
}
