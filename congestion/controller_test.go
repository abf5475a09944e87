package congestion

import (
	"math"
	"testing"
	"time"
)

const (
	ms      = time.Millisecond
	baseRTT = 40 * ms
)

// A flow is a sender that always has data, on a modelled bottleneck. Time passes only in round.
type flow struct {
	*controller
	t   *testing.T
	now time.Time

	base   time.Duration // the round trip with no queue
	bdp    float64       // how many packets the link carries in baseRTT
	buffer float64       // how many more it queues, before it drops
	others time.Duration // the queue that other flows keep

	loseEvery, sent int // each so many-th packet is lost on the way
}

// newFlow returns a flow that has left slow start with a window of so many packets.
func newFlow(t *testing.T, packets, bdp, buffer float64) *flow {
	t.Helper()
	f := &flow{controller: New().(*controller), t: t, now: time.Unix(1, 0), base: baseRTT, bdp: bdp, buffer: buffer}
	f.window = packets * packet
	f.reno = reno{window: f.window}
	f.rounds = rounds{current: f.window}
	f.ack(baseRTT)
	return f
}

// ack acknowledges one packet, and lets nothing grow.
func (f *flow) ack(rtt time.Duration) {
	f.now = f.now.Add(ms)
	f.Update(Feedback{Now: f.now, Acked: packet, AckedSent: f.now.Add(-rtt), RTT: rtt, InFlight: int(f.window)})
}

// lose reports one packet as lost, which was sent so long ago.
func (f *flow) lose(age time.Duration) {
	f.now = f.now.Add(ms)
	f.Update(Feedback{Now: f.now, Lost: packet, LostSent: f.now.Add(-age), LossBursts: 1})
}

// round sends a window of packets, and reports on each as the next round trip passes.
func (f *flow) round() {
	n := math.Floor(f.packets())
	if f.drain.active() {
		n = float64(f.Window() / packet)
	}
	queued := min(max(n-f.bdp, 0), f.buffer)
	rtt := f.base + f.others + time.Duration(queued/f.bdp*float64(baseRTT))
	overflow, owed := max(n-f.bdp-f.buffer, 0)/n, 0.0
	start := f.now
	for i := range int(n) {
		f.sent++
		f.now = start.Add(rtt * time.Duration(i+1) / time.Duration(n))
		owed += overflow
		if owed >= 1 || f.loseEvery > 0 && f.sent%f.loseEvery == 0 {
			owed = max(owed-1, 0)
			f.Update(Feedback{Now: f.now, Lost: packet, LostSent: f.now.Add(-rtt), LossBursts: 1})
			continue
		}
		f.Update(Feedback{Now: f.now, Acked: packet, AckedSent: f.now.Add(-rtt), RTT: rtt, InFlight: int(n) * packet, Limited: true})
	}
}

func (f *flow) run(rounds int) {
	for range rounds {
		f.round()
	}
}

// until runs round trips until done, which must take no more than limit of them.
func (f *flow) until(what string, limit int, done func() bool) {
	f.t.Helper()
	for range limit {
		f.round()
		if done() {
			return
		}
	}
	f.t.Fatalf("%s: not within %d round trips: %+v", what, limit, *f.controller)
}

func (f *flow) packets() float64 { return f.window / packet }

func (f *flow) wantPackets(what string, least, most float64) {
	f.t.Helper()
	if n := f.packets(); n < least-0.01 || n > most+0.01 {
		f.t.Errorf("%s: a window of %.1f packets, want %g to %g", what, n, least, most)
	}
}

func TestSlowStartDoublesUntilTheDelayRises(t *testing.T) {
	f := newFlow(t, 32, 1e6, 0)
	f.reno.slowStart = true
	f.run(3)
	f.wantPackets("after three round trips", 256, 256)
	f.others = 10 * ms
	f.run(2) // a queue takes part of one to be believed
	before := f.packets()
	f.round()
	f.wantPackets("behind a queue", 1.24*before, 1.25*before)
}

func TestRenoGrowsMoreSlowlyInAQueueOnAShortPath(t *testing.T) {
	for base, perRound := range map[time.Duration]float64{20 * ms: 0.6, 64 * ms: 0.8, 160 * ms: 1} {
		f := newFlow(t, 100, 1e6, 0)
		f.delay = delay{}
		f.ack(base)
		f.base, f.others = base, 20*ms
		for range 200 {
			f.ack(base + f.others)
		}
		f.run(30)
		f.wantPackets(base.String(), 100+30*perRound-2, 100+30*perRound)
	}
}

func TestRenoCut(t *testing.T) {
	for _, c := range []struct {
		from  float64
		queue queueState
		to    float64
	}{{100, noQueue, 70}, {100, fullQueue, 70}, {10, noQueue, 7}, {10, ownQueue, 7}, {10, fullQueue, 5}, {4, fullQueue, 2}, {2, noQueue, 2}} {
		r := reno{window: c.from * packet, slowStart: true}
		r.cut(time.Unix(1, 0), c.queue)
		if math.Abs(r.window/packet-c.to) > 0.01 || r.slowStart {
			t.Errorf("%+v gave %+v", c, r)
		}
	}
}

func TestOneRecoveryPeriodHasOneCut(t *testing.T) {
	f := newFlow(t, 100, 1e6, 0)
	for range 5 {
		f.lose(baseRTT)
	}
	f.wantPackets("after five losses of one flight", 70, 70)
	f.Update(Feedback{Now: f.now, Acked: 200 * packet, AckedSent: f.now.Add(-baseRTT), Limited: true})
	f.wantPackets("after acknowledgements of that flight", 70, 70)
	f.now = f.now.Add(baseRTT)
	f.lose(baseRTT)
	f.wantPackets("after a loss of the next", 49, 49)
}

func TestUndoingACutRestoresSlowStartAndTheEvidence(t *testing.T) {
	f := newFlow(t, 100, 1e6, 0)
	f.reno.slowStart = true
	reno, evidence := f.reno, f.evidence
	f.lose(baseRTT)
	f.lose(baseRTT)
	f.Update(Feedback{Now: f.now, Spurious: packet})
	f.wantPackets("with one packet still lost", 70, 70)
	f.Update(Feedback{Now: f.now, Spurious: packet})
	f.wantPackets("with none", 100, 100)
	if f.reno != reno || f.evidence != evidence {
		t.Errorf("%+v and %+v, want %+v and %+v", f.reno, f.evidence, reno, evidence)
	}
}

func TestBorrowingFillsAnIdleLinkAndYieldsToAQueue(t *testing.T) {
	f := newFlow(t, 20, 200, 200)
	f.run(20)
	f.wantPackets("alone", 195, 210)
	if reno := f.reno.window / packet; reno > 41 {
		t.Errorf("Reno's own window is %.1f packets", reno)
	}
	f.others = 20 * ms
	f.until("giving it all back", 15, func() bool { return !f.borrowing() })
}

func TestALossWithNoQueueEndsBorrowing(t *testing.T) {
	f := newFlow(t, 20, 1e6, 0)
	f.run(8)
	if !f.borrowing() {
		t.Fatal("nothing was borrowed")
	}
	reno := f.reno.window / packet
	f.lose(baseRTT)
	f.wantPackets("after the loss", beta*reno, beta*reno)
	f.run(10)
	f.wantPackets("ten round trips later", beta*reno+8, beta*reno+10)
}

func TestVerdicts(t *testing.T) {
	const none, own, full = noQueue, ownQueue, fullQueue
	for name, c := range map[string]struct {
		penalty int
		between float64 // packets delivered between losses
		losses  []queueState
		want    verdict
	}{
		"a full queue":               {0, 50, []queueState{full}, congestive},
		"no queue":                   {0, 50, []queueState{none, none}, unexplained},
		"no queue, then a full one":  {0, 50, []queueState{none, full}, congestive},
		"three with no queue":        {0, 50, []queueState{none, none, none}, onTrial},
		"a full one counts against":  {0, 50, []queueState{none, none, full, none}, unexplained},
		"its own queue does not":     {0, 50, []queueState{none, none, own, none}, onTrial},
		"after a failed trial":       {1, 50, []queueState{none, none, none}, unexplained},
		"too much loss to be random": {0, 3, []queueState{none, none, none, none}, unexplained},
	} {
		e := evidence{penalty: c.penalty}
		for _, queue := range c.losses {
			e.background.add(c.between)
			e.onLossEvent(queue, false, 0)
		}
		if e.verdict != c.want {
			t.Errorf("%s: verdict %d, want %d", name, e.verdict, c.want)
		}
	}
}

func TestATrialThatRaisesAQueueRidesOutLoss(t *testing.T) {
	f := newFlow(t, 20, 100, 100)
	f.loseEvery = 50
	f.until("a trial", 20, func() bool { return f.evidence.verdict == onTrial })
	f.until("its end", 20, func() bool { return f.evidence.verdict != onTrial })
	f.run(10)
	for range 50 {
		f.round()
		f.wantPackets("at 2% loss", 90, 115)
	}
	if f.evidence.verdict != random {
		t.Errorf("verdict %d", f.evidence.verdict)
	}
}

func TestATrialThatRaisesOnlyLossFailsAndCutsOnce(t *testing.T) {
	f := newFlow(t, 20, 100, 0) // a policer
	f.loseEvery = 50
	f.until("a trial", 20, func() bool { return f.evidence.verdict == onTrial })
	f.loseEvery = 0
	f.until("filling the link", 20, func() bool { return f.packets() > 90 })
	f.now = f.now.Add(baseRTT)
	reno := f.reno.window / packet
	for i := 0; i < 30 && f.evidence.verdict == onTrial; i++ {
		f.lose(baseRTT)
	}
	for range baseRTT / ms { // all that it had sent by then is lost too
		f.lose(baseRTT)
	}
	f.wantPackets("after the trial", reno, reno)
	if e := f.evidence; e.verdict != unexplained || e.penalty != firstPenalty {
		t.Errorf("%+v", e)
	}
}

func TestEachFailedTrialPutsTheNextOffForLonger(t *testing.T) {
	var e evidence
	for _, want := range []int{12, 60, 252, 1000, 1000} {
		e.verdict, e.depth = onTrial, visibleQueue
		e.onExcessLoss(0)
		if e.penalty != want {
			t.Errorf("a penalty of %d, want %d", e.penalty, want)
		}
	}
}

func TestADrainKeepsTheWindowDownOnlyIfTheQueueWasItsOwn(t *testing.T) {
	t.Run("its own", func(t *testing.T) {
		f := newFlow(t, 300, 100, 1000)
		f.until("a drain", 2, f.drain.active)
		f.until("its end", 4, func() bool { return !f.drain.active() })
		f.wantPackets("afterwards", 80, 105)
	})
	t.Run("another flow's", func(t *testing.T) {
		f := newFlow(t, 100, 1e6, 0)
		f.others = 100 * ms
		f.until("a drain", 2, f.drain.active)
		if f.Window() > 50*packet {
			t.Errorf("it dips to %d packets", f.Window()/packet)
		}
		f.until("its end", 4, func() bool { return !f.drain.active() })
		f.wantPackets("afterwards", 100, 110)
		ended := f.now
		f.until("the next", 100, f.drain.active)
		if gap := f.now.Sub(ended); gap < 9*time.Second {
			t.Errorf("the next came after %v", gap)
		}
	})
}

func TestADrainLearnsALongerRoute(t *testing.T) {
	f := newFlow(t, 50, 1e6, 0)
	f.base = 60 * ms
	start := f.now
	f.until("a new base", 200, func() bool { return f.delay.base == f.base })
	if took := f.now.Sub(start); took < baseLifetime {
		t.Errorf("the base was given up after %v", took)
	}
}

func TestJitterIsNoQueue(t *testing.T) {
	for name, c := range map[string]struct {
		extra []time.Duration
		queue time.Duration
	}{
		"jitter":  {[]time.Duration{9 * ms, 0, 20 * ms, 5 * ms}, 0},
		"a queue": {[]time.Duration{5 * ms}, 5 * ms},
	} {
		f := newFlow(t, 50, 1e6, 0)
		for i := range 100 {
			f.ack(baseRTT + c.extra[i%len(c.extra)])
		}
		f.Update(Feedback{Now: f.now, Acked: 100, RTT: baseRTT / 2, RTTShort: true}) // not comparable
		if f.delay.queue() != c.queue || f.delay.hasQueue() != (c.queue > 0) {
			t.Errorf("%s: a queue of %v", name, f.delay.queue())
		}
	}
}
