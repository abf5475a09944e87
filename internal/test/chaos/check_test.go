package chaos

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive"
)

var bob, newBob = node{1, 0}, node{1, 1}

// A story makes up a history. Each thing in it takes a millisecond.
type story struct {
	history
	seq int
}

func (s *story) now() moment {
	s.seq++
	return moment{s.seq, time.Duration(s.seq) * time.Millisecond}
}

func (s *story) wait(d time.Duration) { s.seq += int(d / time.Millisecond) }

// begin starts a call, which is A0's and on /p unless it says otherwise.
func (s *story) begin(c call) int {
	c.id, c.begin = len(s.calls), s.now()
	c.deadline = c.begin.at + time.Second
	if c.protocol == "" {
		c.protocol = "/p"
	}
	s.calls = append(s.calls, c)
	return c.id
}

func (s *story) end(id int) int {
	s.calls[id].end = s.now()
	return id
}

func (s *story) call(c call) int { return s.end(s.begin(c)) }

func (s *story) send() int { return s.call(call{method: send}) }

// report makes a call that reports a loss on /p.
func (s *story) report(m method) { s.call(call{method: m, outcome: lossOn("/p")}) }

func (s *story) flush() { s.call(call{method: flush}) }

// start starts a handler, and returns the function that ends it.
func (s *story) start(r run) (end func()) {
	i := len(s.runs)
	r.begin = s.now()
	s.runs = append(s.runs, r)
	return func() { s.runs[i].end = s.now() }
}

func (s *story) handle(ids ...int) {
	for _, id := range ids {
		s.start(run{call: id, node: bob})()
	}
}

func (s *story) stream(caller, handler streamEnd) {
	s.start(run{call: s.call(call{method: stream, outcome: outcome{stream: caller}}), node: bob, stream: handler})()
}

func lossOn(protocol string) outcome { return outcome{err: "in doubt", reported: []string{protocol}} }

var failed = outcome{err: "failed", vague: true}

// want tells a story, which must break just these rules.
func want(t *testing.T, name string, tell func(*story), rules ...rule) {
	t.Run(name, func(t *testing.T) {
		s := &story{history: history{grace: time.Second}}
		tell(s)
		var got []rule
		for _, v := range check(&s.history) {
			got = append(got, v.rule)
		}
		if !slices.Equal(got, rules) {
			t.Errorf("broke %v, want %v:\n%v", got, rules, &s.history)
		}
	})
}

func TestCheckRepeats(t *testing.T) {
	want(t, "once", func(s *story) { s.handle(s.send()) })
	want(t, "twice", func(s *story) { m := s.send(); s.handle(m, m) }, handledTwice)
	want(t, "once in each life", func(s *story) {
		m := s.call(call{method: request})
		s.handle(m)
		s.start(run{call: m, node: newBob})()
	}, handledTwice)
	want(t, "a failed Send", func(s *story) { s.handle(s.call(call{method: send, outcome: failed})) }, failedButSent)
	want(t, "a failed Request", func(s *story) { s.handle(s.call(call{method: request, outcome: failed})) })
	want(t, "ErrNotRun", func(s *story) { s.handle(s.call(call{method: request, outcome: outcome{err: "closed", notRun: true}})) }, ranAfterAll)
	want(t, "ReplaySafe", func(s *story) {
		m := s.call(call{method: send, mode: replaySafe, outcome: failed})
		s.handle(m, m)
	})
	want(t, "never sent", func(s *story) { s.handle(-1) }, garbled)
	want(t, "other bytes", func(s *story) { s.start(run{call: s.send(), node: bob, garbled: true})() }, garbled)
	want(t, "another's reply", func(s *story) {
		s.handle(s.call(call{method: request, outcome: outcome{wrongReply: true}}))
	}, wrongReply)
	want(t, "a reply from no handler", func(s *story) { s.call(call{method: request}) }, wrongReply)
}

func TestCheckStreams(t *testing.T) {
	for _, test := range []struct {
		name           string
		writer, reader streamEnd
		want           []rule
	}{
		{"whole", streamEnd{written: 9, closed: true}, streamEnd{read: 9, eof: true}, nil},
		{"a prefix", streamEnd{written: 9, closed: true}, streamEnd{read: 5}, nil},
		{"EOF too soon", streamEnd{written: 9, closed: true}, streamEnd{read: 5, eof: true}, []rule{brokenStream}},
		{"EOF for a reset", streamEnd{written: 9}, streamEnd{read: 9, eof: true}, []rule{brokenStream}},
		{"too much", streamEnd{written: 9}, streamEnd{read: 10}, []rule{brokenStream}},
		{"other bytes", streamEnd{written: 9}, streamEnd{read: 9, garbled: true}, []rule{brokenStream}},
	} {
		want(t, test.name, func(s *story) { s.stream(test.writer, test.reader) }, test.want...)
		want(t, test.name+", back", func(s *story) { s.stream(test.reader, test.writer) }, test.want...)
	}
}

func TestCheckFlushOwesAReport(t *testing.T) {
	want(t, "silent", func(s *story) { s.send(); s.flush() }, unreported)
	want(t, "Unordered", func(s *story) { s.call(call{method: send, mode: unordered}); s.flush() }, unreported)
	want(t, "Unreliable", func(s *story) { s.call(call{method: send, mode: unreliable}); s.flush() })
	want(t, "handled later", func(s *story) { m := s.send(); s.flush(); s.handle(m) })
	want(t, "not yet accepted", func(s *story) { m := s.begin(call{method: send}); s.flush(); s.end(m) })
	want(t, "another node's Flush", func(s *story) { s.send(); s.call(call{method: flush, node: node{0, 1}}) })
	want(t, "another protocol named", func(s *story) { s.send(); s.call(call{method: flush, outcome: lossOn("/q")}) }, unreported)
	want(t, "a closed node", func(s *story) { s.send(); s.call(call{method: flush, outcome: failed}) })
	want(t, "told of an older loss", func(s *story) { s.report(flush); s.send(); s.flush() }, unreported)
	want(t, "told too late", func(s *story) { s.send(); s.flush(); s.report(flush) }, unreported)
	want(t, "only Send was told", func(s *story) { s.send(); s.report(send); s.flush() }, unreported)
	want(t, "told meanwhile", func(s *story) {
		s.send()
		other := s.begin(call{method: flush, outcome: lossOn("/p")})
		s.flush()
		s.end(other)
	})
	for _, m := range []method{flush, disconnect, closeNode} {
		want(t, fmt.Sprint("told by ", m), func(s *story) { s.send(); s.report(m); s.flush() })
	}
	for _, m := range []method{disconnect, closeNode} {
		want(t, fmt.Sprint("silent ", m), func(s *story) { s.send(); s.call(call{method: m}) }, unreported)
		want(t, fmt.Sprint(m, " after Send was told"), func(s *story) { s.send(); s.report(send); s.call(call{method: m}) })
	}
}

func TestCheckSendOwesAReport(t *testing.T) {
	want(t, "silent", func(s *story) { s.send(); s.handle(s.send()) }, passed)
	want(t, "told", func(s *story) { s.send(); s.report(send); s.handle(s.send()) })
	want(t, "a Flush took the report", func(s *story) { s.send(); s.report(flush); s.handle(s.send()) }, passed)
	want(t, "told too late", func(s *story) { s.send(); s.handle(s.send()); s.report(send) }, passed)
	want(t, "sent at once", func(s *story) { m := s.begin(call{method: send}); s.handle(s.send()); s.end(m) })
	want(t, "other options", func(s *story) { s.call(call{method: send, mode: unordered}); s.handle(s.send()) })
	want(t, "the sender restarted", func(s *story) { s.send(); s.handle(s.call(call{method: send, node: node{0, 1}})) })
	want(t, "the receiver restarted", func(s *story) { s.send(); s.start(run{call: s.send(), node: newBob})() }, passed)
}

func TestCheckExcusesWhatReachedTheNode(t *testing.T) {
	remove := func(s *story, protocol string) {
		s.call(call{method: unhandle, node: bob, protocol: protocol})
		s.call(call{method: handle, node: bob, protocol: protocol})
	}
	want(t, "a removed handler", func(s *story) { s.send(); s.flush(); remove(s, "/p"); s.handle(s.send()) })
	want(t, "another protocol's", func(s *story) { s.send(); s.flush(); remove(s, "/q") }, unreported)
	want(t, "restored before", func(s *story) { remove(s, "/p"); s.send(); s.flush() }, unreported)
	want(t, "removed after its turn", func(s *story) { s.send(); s.handle(s.send()); remove(s, "/p") }, passed)

	lose := func(messages, drops int, closing outcome) func(*story) {
		return func(s *story) {
			for range messages {
				s.send()
			}
			s.flush()
			s.call(call{method: closeNode, node: bob, outcome: closing})
			s.closingDrops[bob.side] = drops
		}
	}
	want(t, "dropped by Close", lose(2, 2, failed))
	want(t, "more than were counted", lose(2, 1, failed), unreported)
	want(t, "Close said nothing", lose(1, 1, outcome{}), unreported)
}

func TestCheckOrder(t *testing.T) {
	swap := func(first, second call) func(*story) {
		return func(s *story) { a, b := s.call(first), s.call(second); s.handle(b, a) }
	}
	overlap := func(first, second call) func(*story) {
		return func(s *story) {
			a, b := s.call(first), s.call(second)
			end := s.start(run{call: a, node: bob})
			s.handle(b)
			end()
		}
	}
	in := func(m mode) call { return call{method: send, mode: m} }
	ask := call{method: request}
	want(t, "in order", func(s *story) { s.handle(s.send(), s.send(), s.call(ask)) })
	want(t, "swapped", swap(in(ordered), in(ordered)), overtaken)
	want(t, "Unreliable, swapped", swap(in(unreliable), in(unreliable)), overtaken)
	want(t, "Unordered, swapped", swap(in(unordered), in(unordered)))
	want(t, "Urgent, swapped", swap(in(urgent), in(urgent)), overtaken)
	want(t, "one private channel", swap(call{method: send, channel: 7}, call{method: send, channel: 7}), overtaken)
	want(t, "two private channels", swap(call{method: send, channel: 7}, call{method: send, channel: 8}))
	want(t, "other options", swap(in(ordered), in(unreliable)))
	want(t, "another protocol", swap(in(ordered), call{method: send, protocol: "/q"}))
	want(t, "a request first", swap(in(ordered), ask), requestTooSoon)
	want(t, "a request last", swap(ask, in(ordered)))
	want(t, "sent at once", func(s *story) { a := s.begin(in(ordered)); b := s.send(); s.handle(b, s.end(a)) })
	want(t, "two lives", func(s *story) { a := s.send(); s.start(run{call: s.send(), node: newBob})(); s.handle(a) })
	want(t, "two at a time", overlap(in(unordered), in(unordered)), overlapped)
	want(t, "a request during a Send", overlap(in(ordered), ask), requestTooSoon)
	want(t, "a Send during a request", overlap(ask, in(ordered)))
}

func TestCheckLeaksAndHangs(t *testing.T) {
	outlast := func(d, healed time.Duration) func(*story) {
		return func(s *story) {
			end := s.start(run{call: s.call(call{method: request, outcome: failed}), node: bob})
			s.wait(d)
			end()
			s.healed = healed
		}
	}
	want(t, "a handler ends", outlast(time.Second/2, 0))
	want(t, "a handler ends late", outlast(2*time.Second, 0), leakedHandler)
	want(t, "a handler waits for the network", outlast(2*time.Second, 2*time.Second))
	want(t, "a handler never ends", func(s *story) { s.start(run{call: s.send(), node: bob}) }, leakedHandler)

	overrun := func(slack time.Duration) func(*story) {
		return func(s *story) { c := s.begin(call{method: flush}); s.wait(2 * time.Second); s.end(c); s.slack = slack }
	}
	want(t, "a call is late", overrun(0), late)
	want(t, "within the slack", overrun(2*time.Second))
	want(t, "a call never returns", func(s *story) { s.begin(call{method: closeNode}) }, late)
	want(t, "no answer", func(s *story) { s.call(call{method: request, need: needReply, outcome: failed}) }, unanswered)
	want(t, "a refusal", func(s *story) { s.call(call{method: request, need: needOutcome, outcome: failed}) })
	want(t, "a deadlock", func(s *story) {
		s.call(call{method: request, need: needOutcome, outcome: outcome{err: "timeout", timedOut: true}})
	}, deadlocked)
	want(t, "a goroutine", func(s *story) { s.goroutines = "goroutine 7" }, leakedGoroutine)
}

func TestCheckSeamless(t *testing.T) {
	// Each story is told twice, for among other faults it breaks nothing.
	seamless := func(name string, tell func(*story), rules ...rule) {
		want(t, name, func(s *story) { s.seamless = true; tell(s) }, rules...)
		want(t, name+", among other faults", tell)
	}
	timeout := outcome{err: "timeout", timedOut: true}
	outwait := func(c call) func(*story) {
		return func(s *story) {
			id := s.begin(c)
			s.wait(time.Second - time.Millisecond)
			s.end(id)
		}
	}
	seamless("all is well", func(s *story) { s.handle(s.send(), s.call(call{method: request})); s.flush() })
	for _, m := range []method{send, request, stream, open, flush, closeNode} {
		seamless(fmt.Sprint(m, " fails"), func(s *story) { s.call(call{method: m, outcome: failed}) }, callFailed)
	}
	seamless("a doubt", func(s *story) { s.handle(s.send()); s.report(flush) }, doubted)
	seamless("its own deadline", outwait(call{method: request, outcome: timeout}))
	seamless("a timeout that is not its own", func(s *story) { s.call(call{method: request, outcome: timeout}) }, callFailed)
	seamless("another error at its deadline", outwait(call{method: request, outcome: failed}), callFailed)
	seamless("an ample deadline", outwait(call{method: request, need: needTime, outcome: timeout}), stalled)
	seamless("its handler's caller left", func(s *story) {
		s.call(call{method: request, need: needTime, outcome: outcome{err: "cancelled", orphaned: true}})
	})
	for _, m := range []mode{ordered, unordered, replaySafe, urgent, backseat, redundant, expiring} {
		seamless(fmt.Sprint("a lost message ", m), func(s *story) { s.call(call{method: send, mode: m}) }, lost)
	}
	dropped := outcome{err: "expired", dropped: true}
	seamless("an unreliable request is dropped", func(s *story) { s.call(call{method: request, mode: unreliable, outcome: dropped}) })
	seamless("a reliable request is dropped", func(s *story) { s.call(call{method: request, outcome: dropped}) }, callFailed)
	seamless("Unreliable", func(s *story) { s.call(call{method: send, mode: unreliable}) })
	seamless("a whole stream", func(s *story) { s.stream(streamEnd{written: 9, closed: true}, streamEnd{read: 9, eof: true}) })
	seamless("a stream cut short", func(s *story) { s.stream(streamEnd{written: 9, closed: true}, streamEnd{read: 8}) }, lost)
	seamless("a stream that was reset", func(s *story) { s.stream(streamEnd{written: 9}, streamEnd{read: 8}) })
}

func TestOutcomeHoldsEveryReport(t *testing.T) {
	loss := func(protocol string) error {
		return &missive.DeliveryError{Protocol: protocol, Err: missive.ErrTimeout}
	}
	err := errors.Join(loss("/p"), fmt.Errorf("also: %w", loss("/q")))
	if o := outcomeOf(err); !slices.Equal(o.reported, []string{"/p", "/q"}) || o.vague {
		t.Errorf("two reports gave %#v", o)
	}
	if o := outcomeOf(errors.Join(err, missive.ErrClosed)); !o.vague {
		t.Errorf("two reports and another error gave %#v", o)
	}
}

func TestExcerptLeavesOutOtherTraffic(t *testing.T) {
	s := new(story)
	s.send()
	s.handle(s.call(call{method: send, protocol: "/q"}))
	s.report(flush)
	s.handle(s.send())
	const want = `
*    0.001000s A0 calls Send #0, /p, within 1s
*    0.002000s A0 Send #0 returns nil
     0.008000s A0 Flush #2 returns [/p]: in doubt
*    0.009000s A0 calls Send #3, /p, within 1s
*    0.010000s A0 Send #3 returns nil
*    0.011000s B0 handles #3
*    0.012000s B0 has handled #3
`
	s.grace = time.Second
	if got := s.excerpt(check(&s.history)[0]); got != strings.TrimPrefix(want, "\n") {
		t.Errorf("got\n%swant%s", got, want)
	}
}
