package files

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/share"
)

const (
	drawEvery = 100 * time.Millisecond
	emitEvery = 500 * time.Millisecond
	// rateWindow is about how far back the rate looks.
	rateWindow = 5 * time.Second
)

// A meter shows progress as a bar or as events. It keeps its own time, so that a stall shows too.
type meter struct {
	out     *output
	path    func() string // the network's
	stopped chan struct{}
	ticking sync.WaitGroup

	mu      sync.Mutex
	latest  share.Progress
	samples []sample // of this stage, oldest first
}

type sample struct {
	at   time.Time
	done int64
}

type progressEvent struct {
	Event          string      `json:"event"`
	Stage          share.Stage `json:"stage"`
	File           string      `json:"file"`
	Files          int64       `json:"files"`
	Bytes          int64       `json:"bytes"`
	Done           int64       `json:"done"`
	Fetched        int64       `json:"fetched"`
	BytesPerSecond int64       `json:"bytes_per_second"`
	SecondsLeft    *int64      `json:"seconds_left"` // null while nothing moves
	Path           string      `json:"path"`
}

func startMeter(out *output, path func() string) *meter {
	m := &meter{out: out, path: path, stopped: make(chan struct{})}
	period := drawEvery
	if out.json {
		period = emitEvery
	}
	m.ticking.Go(func() {
		for ticks := time.Tick(period); ; {
			select {
			case <-ticks:
				m.show()
			case <-m.stopped:
				return
			}
		}
	})
	return m
}

// stop shows where the work ended.
func (m *meter) stop() {
	close(m.stopped)
	m.ticking.Wait()
	if m.latest.Stage == share.Fetching {
		m.show()
		m.out.stderr.Keep()
	} else {
		m.out.stderr.Clear()
	}
}

func (m *meter) update(p share.Progress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.Stage != m.latest.Stage {
		m.samples = []sample{{time.Now(), m.latest.Done}}
	}
	m.latest = p
}

// sample returns the latest progress, and its recent rate in bytes a second.
func (m *meter) sample() (share.Progress, int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.samples = append(m.samples, sample{now, m.latest.Done})
	for len(m.samples) > 2 && now.Sub(m.samples[1].at) >= rateWindow {
		m.samples = m.samples[1:]
	}
	oldest := m.samples[0]
	return m.latest, int64(float64(m.latest.Done-oldest.done) / max(now.Sub(oldest.at), time.Millisecond).Seconds())
}

func (m *meter) show() {
	p, rate := m.sample()
	if p.Stage == "" {
		return
	}
	e := progressEvent{
		Event: "progress", Stage: p.Stage, File: p.Path, Files: p.Files, Bytes: p.Bytes, Done: p.Done, Fetched: p.Fetched,
		BytesPerSecond: rate, Path: m.path(),
	}
	if rate > 0 {
		e.SecondsLeft = new((p.Bytes - p.Done + rate - 1) / rate)
	}
	if m.out.json {
		_ = emit(m.out, e) // a broken output fails a later event
	} else {
		m.out.stderr.Show(e.bar())
	}
}

func (e progressEvent) bar() terminal.Bar {
	bar := terminal.Bar{Fraction: 1, Name: e.File}
	if e.Bytes > 0 {
		bar.Fraction = float64(e.Done) / float64(e.Bytes)
	}
	facts := []string{formatBytes(e.Done) + "/" + formatBytes(e.Bytes), formatBytes(e.BytesPerSecond) + "/s"}
	if e.SecondsLeft != nil {
		const year = 365 * 24 * 3600 // and no more, which a Duration could not hold
		facts = append(facts, fmt.Sprint(time.Duration(min(*e.SecondsLeft, year))*time.Second, " left"))
	}
	if e.Stage != share.Fetching {
		facts = append(facts, string(e.Stage))
	} else if e.Path != "" {
		facts = append(facts, e.Path)
	}
	bar.Facts = strings.Join(facts, ", ")
	return bar
}
