package chaos

import (
	"cmp"
	"fmt"
	"slices"
)

// A rule is a way to break a promise.
type rule string

const (
	handledTwice  rule = "repeat/handled-twice"
	failedButSent rule = "repeat/failed-send-handled"
	ranAfterAll   rule = "repeat/not-run-handled"
	garbled       rule = "repeat/garbled"
	wrongReply    rule = "repeat/wrong-reply"
	brokenStream  rule = "repeat/broken-stream"

	unreported     rule = "hole/unreported"
	passed         rule = "hole/passed"
	overtaken      rule = "order/overtaken"
	overlapped     rule = "order/overlapped"
	requestTooSoon rule = "order/request-too-soon"

	callFailed rule = "path/call-failed"
	doubted    rule = "path/doubt"
	lost       rule = "path/lost"
	stalled    rule = "path/stalled"

	leakedHandler   rule = "leak/handler"
	unanswered      rule = "leak/peer-does-not-answer"
	late            rule = "hang/late"
	deadlocked      rule = "hang/deadlock"
	leakedGoroutine rule = "hang/goroutine"
)

// A violation is a broken promise, and the calls that show it.
type violation struct {
	rule  rule
	text  string
	calls []int
}

type checker struct {
	*history
	runsOf [][]run // by call, the earliest first
	found  []violation
}

// check returns the promises that a history breaks. It finds only what is certain:
// where spans overlap, it assumes the order that keeps the promise.
func check(h *history) []violation {
	k := &checker{history: h, runsOf: make([][]run, len(h.calls))}
	for _, r := range slices.SortedFunc(slices.Values(h.runs), byBegin) {
		if r.call < 0 {
			k.add(garbled, fmt.Sprintf("%v handled what nobody sent, at %v", r.node, r.begin.at))
			continue
		}
		k.runsOf[r.call] = append(k.runsOf[r.call], r)
	}
	for _, c := range h.calls {
		k.checkRepeats(c)
		k.checkContent(c)
		k.checkHandlersEnd(c)
		k.checkReturn(c)
		if h.seamless {
			k.checkSeamless(c)
		}
	}
	k.checkHoles()
	k.checkOrder()
	if h.goroutines != "" {
		k.add(leakedGoroutine, h.goroutines)
	}
	return k.found
}

func byBegin(a, b run) int { return cmp.Compare(a.begin.seq, b.begin.seq) }

func (k *checker) add(r rule, text string, calls ...int) {
	k.found = append(k.found, violation{r, text, calls})
}

func (k *checker) checkRepeats(c call) {
	switch runs := len(k.runsOf[c.id]); {
	case c.mode == replaySafe:
	case runs > 1:
		k.add(handledTwice, fmt.Sprintf("#%d was handled %d times", c.id, runs), c.id)
	case runs == 1 && c.method == send && c.err != "":
		k.add(failedButSent, fmt.Sprintf("Send #%d failed, and was handled", c.id), c.id)
	case runs == 1 && c.notRun:
		k.add(ranAfterAll, fmt.Sprintf("#%d returned ErrNotRun, and was handled", c.id), c.id)
	}
}

func (k *checker) checkContent(c call) {
	runs := k.runsOf[c.id]
	if slices.ContainsFunc(runs, func(r run) bool { return r.garbled }) {
		k.add(garbled, fmt.Sprintf("#%d was not handled as it was sent", c.id), c.id)
	}
	replied := c.method == request && c.end.came() && c.err == ""
	if c.wrongReply || replied && len(runs) == 0 {
		k.add(wrongReply, fmt.Sprintf("#%d got an answer that its handler did not give", c.id), c.id)
	}
	if c.method != stream || !c.end.came() {
		return
	}
	var far streamEnd
	if len(runs) > 0 {
		if !runs[0].end.came() {
			return // what it did is not known yet
		}
		far = runs[0].stream
	}
	if !follows(far, c.stream) || !follows(c.stream, far) {
		k.add(brokenStream, fmt.Sprintf("an end of stream #%d did not read what the other wrote", c.id), c.id)
	}
}

// follows reports whether reader got a prefix of what was written, and all of it before EOF.
func follows(reader, writer streamEnd) bool {
	if reader.eof && (!writer.closed || reader.read != writer.written) {
		return false
	}
	return !reader.garbled && reader.read <= writer.written
}

func (k *checker) checkHandlersEnd(c call) {
	if !c.end.came() {
		return
	}
	for _, r := range k.runsOf[c.id] {
		due := max(r.begin.at, c.end.at, k.healed) + k.grace
		if !r.end.came() || r.end.at > due {
			k.add(leakedHandler, fmt.Sprintf("the handler of #%d still ran %v after its caller had left and the network had healed", c.id, k.grace), c.id)
		}
	}
}

func (k *checker) checkReturn(c call) {
	switch over := c.end.at - max(c.deadline, c.begin.at); {
	case !c.end.came():
		k.add(late, fmt.Sprintf("%s #%d never returned", c.method, c.id), c.id)
	case over > k.slack:
		k.add(late, fmt.Sprintf("%s #%d returned %v late", c.method, c.id, over), c.id)
	case c.need == needReply && c.err != "":
		k.add(unanswered, fmt.Sprintf("#%d failed, alone on a healed network", c.id), c.id)
	case c.need == needOutcome && c.timedOut:
		k.add(deadlocked, fmt.Sprintf("#%d got neither a reply nor a refusal on a healed network", c.id), c.id)
	}
}
