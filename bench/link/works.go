package link

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/missive/missive/bench/internal/stats"
	"github.com/missive/missive/missivetest"
)

const (
	smallSize  = 64
	udpHeaders = 20 + 8 // IPv4 and UDP
)

// A meter counts the bytes written to it.
type meter struct{ bytes atomic.Int64 }

func (m *meter) Write(p []byte) (int, error) {
	m.bytes.Add(int64(len(p)))
	return len(p), nil
}

// goodputs lets the flows warm up for half of d, then meters them for d, in Mbit/s.
func goodputs(d time.Duration, meters ...*meter) []float64 {
	time.Sleep(d / 2)
	for _, m := range meters {
		m.bytes.Store(0)
	}
	time.Sleep(d)
	rates := make([]float64, len(meters))
	for i, m := range meters {
		rates[i] = float64(m.bytes.Load()) * 8 / 1e6 / d.Seconds()
	}
	return rates
}

// saturate writes to a stream of the flow until the scene ends.
func (s *scene) saturate(f flow) {
	s.start(func() error {
		w, err := f.stream(s.ctx)
		for chunk := make([]byte, 256<<10); err == nil && s.ctx.Err() == nil; {
			_, err = w.Write(chunk)
		}
		return err
	})
}

// transfer starts a bulk transfer on a new flow.
func (s *scene) transfer(peer string, m *meter) error {
	f, err := s.open(peer, receiver{stream: m})
	if err == nil {
		s.saturate(f)
	}
	return err
}

// bulk gives the goodput, and the bytes that both hosts send for each one
// delivered. Those include headers, and what the link goes on to drop.
func bulk(s *scene) ([]float64, error) {
	delivered, sent := new(meter), new(meter)
	s.network.SetFilter(func(p missivetest.Packet) bool {
		sent.bytes.Add(int64(udpHeaders + len(p.Data)))
		return true
	})
	if err := s.transfer(s.Peer, delivered); err != nil {
		return nil, err
	}
	rates := goodputs(s.Time, delivered, sent)
	goodput, wire := rates[0], rates[1]
	if goodput == 0 {
		return nil, errors.New("nothing was delivered while the transfer was metered")
	}
	return []float64{goodput, wire / goodput}, nil
}

// rampedBulk gives the goodput of at most two seconds, after twice as long to ramp up.
// A second of a fast link is slow to simulate.
func rampedBulk(s *scene) ([]float64, error) {
	d, delivered := min(s.Time, 2*time.Second), new(meter)
	if err := s.transfer(s.Peer, delivered); err != nil {
		return nil, err
	}
	time.Sleep(3 * d / 2) // goodputs waits for the rest
	return goodputs(d, delivered), nil
}

// share runs the peer beside a quic-go flow. One has a head start, which may
// give it the upper hand for long.
func share(peerLeads bool) func(*scene) ([]float64, error) {
	return func(s *scene) ([]float64, error) {
		peers, meters := []string{s.Peer, quicGo}, []*meter{new(meter), new(meter)}
		order := slices.Backward(peers)
		if peerLeads {
			order = slices.All(peers)
		}
		for i, peer := range order {
			if err := s.transfer(peer, meters[i]); err != nil {
				return nil, err
			}
			// The link is clean, so it is the head start that varies with the round.
			time.Sleep(s.Time/20 + time.Duration(s.Round)*s.Time/47)
		}
		return goodputs(2*s.Time, meters...), nil
	}
}

// delay sends 200 messages a second, and times each from when it was due.
func delay(s *scene) ([]float64, error) {
	const every = time.Second / 200
	count := int(6*s.Time/every) + 1
	delays := make(chan time.Duration, count)
	f, err := s.open(s.Peer, receiver{message: func(data []byte) {
		delays <- time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(data))))
	}})
	if err != nil {
		return nil, err
	}
	data := make([]byte, smallSize)
	if err := f.request(s.ctx, data); err != nil {
		return nil, err
	}
	start := time.Now()
	for i := range count {
		due := start.Add(time.Duration(i) * every)
		time.Sleep(time.Until(due))
		binary.BigEndian.PutUint64(data, uint64(due.UnixNano()))
		if err := f.send(s.ctx, data); err != nil {
			return nil, err
		}
	}
	p99, err := s.p99(delays)
	return []float64{p99}, err
}

// urgent times 100 requests a second beside a transfer on the same connection,
// and one before it begins. The goodput shows that the transfer kept going.
func urgent(s *scene) ([]float64, error) {
	const every = time.Second / 100
	m := new(meter)
	f, err := s.open(s.Peer, receiver{stream: m})
	if err != nil {
		return nil, err
	}
	var idle time.Duration
	for range 3 { // the first also connects
		idle, err = s.timeRequest(f)
		if err != nil {
			return nil, err
		}
	}
	s.saturate(f)

	latencies := make(chan time.Duration, s.Time/every+1)
	s.start(func() error {
		time.Sleep(s.Time / 2)
		for range cap(latencies) {
			s.start(func() error {
				took, err := s.timeRequest(f)
				latencies <- took
				return err
			})
			time.Sleep(every)
		}
		return nil
	})
	goodput := goodputs(s.Time, m)[0]
	p99, err := s.p99(latencies)
	return []float64{p99, idle.Seconds() * 1e3, goodput}, err
}

// firstReply counts the round trips of a request that must connect first.
func firstReply(s *scene) ([]float64, error) {
	f, err := s.open(s.Peer, receiver{})
	if err != nil {
		return nil, err
	}
	if s.Peer == missiveReplaySafe {
		if err := f.(*missiveFlow).acquaint(s.ctx); err != nil {
			return nil, err
		}
	}
	took, err := s.timeRequest(f)
	// To a tenth, which hides the time that the packets take to send.
	return []float64{math.Round(10*took.Seconds()/roundTrip.Seconds()) / 10}, err
}

func (s *scene) timeRequest(f flow) (time.Duration, error) {
	start := time.Now()
	err := f.request(s.ctx, make([]byte, smallSize))
	return time.Since(start), err
}

// p99 waits for as many samples as the channel holds, and gives their 99th
// percentile in milliseconds.
func (s *scene) p99(samples chan time.Duration) (float64, error) {
	millis := make([]float64, cap(samples))
	for i := range millis {
		select {
		case d := <-samples:
			millis[i] = d.Seconds() * 1e3
		case <-s.ctx.Done():
			return 0, s.ctx.Err()
		}
	}
	return stats.Quantile(millis, 0.99), nil
}
