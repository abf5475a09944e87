package chaos

// While only paths fail, and never all of them for PeerTimeout, callers must notice nothing but delay.

import "fmt"

func (k *checker) checkSeamless(c call) {
	gaveUp := c.orphaned || c.timedOut && c.end.at >= c.deadline
	runs := k.runsOf[c.id]
	switch {
	case c.dropped && c.method == request && !c.mode.isReliable():
	case c.err != "" && !gaveUp && len(c.reported) > 0:
		k.add(doubted, fmt.Sprintf("%s #%d reported a doubt, though a path worked in time", c.method, c.id), c.id)
	case c.err != "" && !gaveUp:
		k.add(callFailed, fmt.Sprintf("%s #%d failed, though a path worked in time", c.method, c.id), c.id)
	case c.err != "" && !c.orphaned && c.need == needTime:
		k.add(stalled, fmt.Sprintf("%s #%d waited in vain, long after the paths had healed", c.method, c.id), c.id)
	case c.accepted() && c.mode.isReliable() && len(runs) == 0:
		k.add(lost, fmt.Sprintf("#%d was accepted, and never handled", c.id), c.id)
	case c.method == stream && c.err == "" && c.stream.closed && c.stream.written >= idSize && (len(runs) == 0 || !runs[0].stream.eof):
		k.add(lost, fmt.Sprintf("stream #%d was closed in good order, and never read to its end", c.id), c.id)
	}
}
