package missive_test

// How streams share a connection.

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

const pieceSize = 256 << 10

func onEveryCarrier(t *testing.T, link missivetest.Link, test func(*pair)) {
	t.Parallel()
	for _, transport := range []string{"udp", "tcp", "quic-v1"} {
		t.Run(transport, func(t *testing.T) { simulate(t, transport, link, test) })
	}
}

// sendPieces writes each piece on a stream of its own, as bitswap does. It returns how long each took to arrive.
func (p *pair) sendPieces(writers, each int) (arrivals []time.Duration) {
	start, arrived := time.Now(), make(chan time.Duration, writers*each)
	p.bob.HandleStream(proto, func(_ context.Context, s *missive.Stream) error {
		if n, err := io.Copy(io.Discard, s); n != pieceSize || err != nil {
			p.Errorf("%d bytes of a piece arrived: %v", n, err)
		}
		arrived <- time.Since(start)
		return nil
	})
	var all sync.WaitGroup
	for range writers {
		all.Go(func() {
			for range each {
				s, err := p.alice.OpenStream(p.ctx, p.to, proto)
				if err == nil {
					_, err = s.Write(make([]byte, pieceSize))
					err = errors.Join(err, s.Close())
				}
				if err != nil {
					p.Error(err)
				}
			}
		})
	}
	all.Wait()
	for !p.Failed() && len(arrivals) < writers*each {
		arrivals = append(arrivals, <-arrived)
	}
	return arrivals
}

func TestPiecesOnStreamsOfTheirOwnArriveAsTheyGo(t *testing.T) {
	const rate, pieces = 20e6, 32
	onEveryCarrier(t, missivetest.Link{Delay: rtt / 2, BitsPerSecond: rate}, func(p *pair) {
		arrivals := p.sendPieces(1, pieces)
		if p.Failed() {
			return
		}
		first, last := arrivals[0], arrivals[pieces-1]
		if first > last/3 {
			p.Errorf("the first piece took %v, and all of them %v", first, last)
		}
		if share := pieces * pieceSize * 8 / last.Seconds() / rate; share < 0.8 {
			p.Errorf("the pieces got %.2f of the link", share)
		}
	})
}

// Go-libp2p's muxers take this much too, and programs rely on it.
func TestBothEndsMayWriteAPieceBeforeTheyRead(t *testing.T) {
	exchange := func(_ context.Context, s *missive.Stream) error {
		piece := make([]byte, pieceSize)
		if _, err := s.Write(piece); err != nil {
			return err
		}
		_, err := io.ReadFull(s, piece)
		return err
	}
	onEveryCarrier(t, clean, func(p *pair) {
		p.bob.HandleStream(proto, exchange)
		s := p.open()
		must(p, s.SetDeadline(time.Now().Add(time.Minute)))
		must(p, exchange(p.ctx, s))
	})
}

// besideBulk runs test on QUIC at 10 Mbit/s, while so many streams send a piece each.
func besideBulk(t *testing.T, streams int, test func(*pair)) {
	t.Parallel()
	simulate(t, "quic-v1", missivetest.Link{Delay: rtt / 2, BitsPerSecond: 10e6}, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.ask()
		var bulk sync.WaitGroup
		defer bulk.Wait()
		bulk.Go(func() { p.sendPieces(streams, 1) })
		test(p)
	})
}

func TestRequestsOverQUICDoNotWaitForBulksTurns(t *testing.T) {
	besideBulk(t, 16, func(p *pair) {
		for range 10 {
			time.Sleep(100 * time.Millisecond)
			if took := p.ask(); took > 10*rtt { // a round of turns takes 20 round trips
				p.Errorf("a request took %v", took)
			}
		}
	})
}

func TestUrgentBulkOverQUICWaitsForNoTurn(t *testing.T) {
	besideBulk(t, 64, func(p *pair) {
		time.Sleep(time.Second)
		start := time.Now()
		_, err := p.alice.Request(p.ctx, p.to, "/echo", make([]byte, 40<<10), missive.Urgent)
		if took := time.Since(start); err != nil || took > time.Second { // a round of turns takes 3 s
			p.Errorf("the request took %v: %v", took, err)
		}
	})
}
