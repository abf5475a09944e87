package kernel

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
)

const (
	warmUp   = 4 * time.Second
	measured = 20 * time.Second // two of BBR's cycles
)

// A row is some flows on a link of their own.
type row struct {
	name        string
	flows       []string // see link.connect
	bufferBytes int
	lossPercent int
}

// A result is what a row did after warming up.
type result struct {
	row
	rates   []float64 // each flow's goodput, in Mbit/s
	packets packets
}

func (r result) total() (sum float64) {
	for _, rate := range r.rates {
		sum += rate
	}
	return sum
}

// A scope is a test whose cleanups run when the scope closes, so that one run is gone
// before the next begins.
type scope struct {
	testing.TB
	cleanups []func()
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *scope) close() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
}

// A trial is a row that is running.
type trial struct {
	row
	link  *link
	flows []*flow
}

// A sample is a trial's counters at one time.
type sample struct {
	at       time.Time
	received []int64
	packets  packets
}

func (tr trial) sample() sample {
	s := sample{at: time.Now()}
	for _, f := range tr.flows {
		select {
		case err := <-f.ended:
			tr.link.t.Fatalf("%s: a flow ended: %v", tr.name, err)
		default:
			s.received = append(s.received, f.received.Load())
		}
	}
	s.packets = tr.link.packets()
	return s
}

func (tr trial) result(from, to sample) result {
	r := result{row: tr.row, packets: to.packets.since(from.packets)}
	for i := range tr.flows {
		r.rates = append(r.rates, float64(to.received[i]-from.received[i])*8/1e6/to.at.Sub(from.at).Seconds())
	}
	return r
}

// measure runs the rows at once, so that whatever disturbs one disturbs the control.
func measure(t testing.TB, rows []row) []result {
	run := &scope{TB: t}
	defer run.close()
	trials := make([]trial, len(rows))
	for i, r := range rows {
		trials[i] = trial{row: r, link: newLink(run, r.bufferBytes, r.lossPercent)}
		for _, kind := range r.flows {
			trials[i].flows = append(trials[i].flows, trials[i].link.connect(kind))
		}
	}
	for _, tr := range trials {
		for _, f := range tr.flows {
			go f.send()
		}
	}
	sampleAll := func() (samples []sample) {
		for _, tr := range trials {
			samples = append(samples, tr.sample())
		}
		return samples
	}
	time.Sleep(warmUp)
	from := sampleAll()
	time.Sleep(measured)
	to := sampleAll()
	results := make([]result, len(rows))
	for i, tr := range trials {
		tr.link.verify()
		results[i] = tr.result(from[i], to[i])
	}
	return results
}

func table(results []result) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "buffer\tloss\tflows\tMbit/s\ttotal\ttbf dropped\tnft dropped\tdelayed late")
	for _, r := range results {
		rates := fmt.Sprintf("%.1f", r.rates[0])
		if len(r.rates) == 2 {
			rates = fmt.Sprintf("%.1f : %.1f", r.rates[0], r.rates[1])
		} else if len(r.rates) > 2 {
			rates = fmt.Sprintf("%.1f to %.1f", slices.Min(r.rates), slices.Max(r.rates))
		}
		fmt.Fprintf(w, "%d kB\t%d%%\t%s\t%s\t%.1f\t%.1f%%\t%.1f%%\t%.1f%%\n", r.bufferBytes/1000, r.lossPercent, r.name,
			rates, r.total(), r.packets.overflowPercent(), r.packets.lossPercent(), r.packets.latePercent())
	}
	w.Flush()
	return text.String()
}
