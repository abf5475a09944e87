package hostwatch

import (
	"errors"
	"log/slog"
	"net/netip"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

var quiet = slog.New(slog.DiscardHandler)

type fakeHost struct {
	notice  func(certain bool)
	device  atomic.Int32
	failing atomic.Bool
	reads   atomic.Int32
	changes atomic.Int32
}

func (h *fakeHost) read() (state, error) {
	h.reads.Add(1)
	if h.failing.Load() {
		return state{}, errors.New("too many open files")
	}
	return state{routes: [2]defaultRoute{{device: int(h.device.Load())}}}, nil
}

func (h *fakeHost) watch(notice func(bool), _ *slog.Logger) func() {
	h.notice = notice
	return func() {}
}

func watchFake(t *testing.T) *fakeHost {
	h := new(fakeHost)
	h.device.Store(1)
	stop, err := newMonitor(h).subscribe(&Subscriber{Changed: func() { h.changes.Add(1) }, Logger: quiet})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return h
}

func TestNoticesThatChangeNothingWakeNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := watchFake(t)
		for range 10_000 {
			h.notice(false)
			time.Sleep(time.Millisecond)
		}
		if reads, changes := h.reads.Load(), h.changes.Load(); reads > 22 || changes != 0 {
			t.Errorf("%d readings and %d changes in 10 s", reads, changes)
		}
		h.device.Add(1)
		h.notice(false)
		time.Sleep(time.Second)
		if changes := h.changes.Load(); changes != 1 {
			t.Errorf("%d changes after one", changes)
		}
	})
}

func TestAFailedReadingIsNoChangeAndIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := watchFake(t)
		h.failing.Store(true)
		h.device.Add(1)
		h.notice(false)
		time.Sleep(time.Minute)
		during := h.changes.Load()
		h.failing.Store(false)
		time.Sleep(time.Second)
		if after := h.changes.Load(); during != 0 || after != 1 {
			t.Errorf("%d changes while it failed, and %d after", during, after)
		}
	})
}

func TestNodesShareOneMonitor(t *testing.T) {
	defer goleak.VerifyNone(t)
	before := runtime.NumGoroutine()
	for range 1000 {
		stop, err := Watch(nil, Subscriber{Changed: func() {}, Logger: quiet})
		if err != nil {
			t.Fatal(err)
		}
		defer stop()
	}
	if more := runtime.NumGoroutine() - before; more < 1 || more > 3 { // the third may be a reading
		t.Errorf("%d more goroutines", more)
	}
}

// A goroutine that reads a real socket would stop the bubble's clock, and one that calls
// into the bubble from outside would end the process.
func TestVirtualTimeIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listed := false
		stop, err := Watch(nil, Subscriber{SetAddrs: func([]netip.Addr) { listed = true }, Logger: quiet})
		if err != nil {
			t.Fatal(err)
		}
		defer stop()
		if !listed || len(shared.subscribers) > 0 {
			t.Errorf("listed: %v; subscribers: %d", listed, len(shared.subscribers))
		}
	})
}

// BenchmarkRead is what a burst of notices costs a process.
func BenchmarkRead(b *testing.B) {
	for b.Loop() {
		if _, err := (system{}).read(); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkFirstNode is what watching costs a node that is alone in its process.
func BenchmarkFirstNode(b *testing.B) {
	for b.Loop() {
		stop, err := Watch(nil, Subscriber{Changed: func() {}, Logger: quiet})
		if err != nil {
			b.Fatal(err)
		}
		stop()
	}
}
