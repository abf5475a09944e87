// Package ping is libp2p's protocol for measuring a connection's round trip.
package ping

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

const (
	pingSize = 32
	// streamLife is how long a stream takes new pings. It is time enough for the peer to
	// release the one before, and less than the 10 s of silence that go-libp2p allows.
	streamLife = 3 * time.Second
)

// A Pinger pings each peer on one stream at a time. Peers allow no more than two, and
// go on counting one for a while after it has closed. The zero value is ready.
type Pinger struct {
	mu      sync.Mutex
	streams map[peer.ID]*pingStream
	freed   wait.Cond
}

// A pingStream is the stream to one peer.
type pingStream struct {
	session session.Session
	timer   *time.Timer
	busy    bool // a call is using it
	retired bool // it takes no new pings
	latest  sample

	// These belong to the call that made it busy.
	stream   session.Stream
	expected []byte // the echo still to come, of a ping whose caller may have left
}

type sample struct {
	sent time.Time
	rtt  time.Duration
}

// Ping returns how long the peer of s takes to echo a ping. Calls that wait for the
// stream together share the next one.
func (p *Pinger) Ping(ctx context.Context, s session.Session) (time.Duration, error) {
	for {
		ps, rtt, err := p.acquire(ctx, s)
		if ps == nil {
			return rtt, err
		}
		reused := ps.stream != nil
		got, err := ps.ping(ctx)
		abandoned := ctx.Err() != nil && errors.Is(err, os.ErrDeadlineExceeded)
		p.release(ps, got, err != nil && !abandoned)
		switch {
		case err == nil:
			return got.rtt, nil
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		case reused && !errors.Is(err, route.ErrMalformed): // the peer may end a stream when it likes
			continue
		}
		return 0, fmt.Errorf("ping %s: %w", s.Identity().Peer, err)
	}
}

// acquire waits for the stream to the peer. If another call sends a ping meanwhile, it returns
// no stream, and that round trip.
func (p *Pinger) acquire(ctx context.Context, s session.Session) (*pingStream, time.Duration, error) {
	id, asked := s.Identity().Peer, time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	for ps := p.streams[id]; ps != nil; ps = p.streams[id] {
		if ps.session != s {
			p.retire(ps)
			break
		}
		if !ps.busy {
			ps.busy = true
			return ps, 0, nil
		}
		if err := p.freed.Wait(ctx, &p.mu); err != nil {
			return nil, 0, fmt.Errorf("ping %s: %w", id, err)
		}
		if !ps.latest.sent.Before(asked) {
			return nil, ps.latest.rtt, nil
		}
	}
	ps := &pingStream{session: s, busy: true}
	ps.timer = time.AfterFunc(streamLife, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		ps.retired = true
		if !ps.busy {
			p.retire(ps)
		}
	})
	if p.streams == nil {
		p.streams = map[peer.ID]*pingStream{}
	}
	p.streams[id] = ps
	return ps, 0, nil
}

// release frees a stream for the next call.
func (p *Pinger) release(ps *pingStream, got sample, broken bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ps.busy = false
	ps.latest = got
	if broken || ps.retired {
		p.retire(ps)
	}
	p.freed.Broadcast()
}

// retire takes a stream out of use, and closes it unless it is busy.
func (p *Pinger) retire(ps *pingStream) {
	ps.retired = true
	ps.timer.Stop()
	if id := ps.session.Identity().Peer; p.streams[id] == ps {
		delete(p.streams, id)
	}
	switch {
	case ps.busy || ps.stream == nil:
	case len(ps.expected) > 0:
		_ = ps.stream.Reset() // nobody waits for it
	default:
		_ = ps.stream.Close()
	}
}

// ping sends one ping, after reading the echo of any that was abandoned. If ctx ends while it
// waits for an echo, it returns os.ErrDeadlineExceeded and the stream is still good.
func (ps *pingStream) ping(ctx context.Context) (sample, error) {
	if err := ps.readEcho(ctx); err != nil {
		return sample{}, err
	}
	ps.expected = make([]byte, pingSize)
	rand.Read(ps.expected[1:]) // a first byte of 0 is no multistream line, so nothing is held back
	sent := time.Now()
	var err error
	if ps.stream == nil {
		ps.stream, err = ps.session.OpenStream(ctx, session.Offer{Protocol: wire.Ping, Payload: ps.expected}, session.Terms{Require: session.Default})
	} else {
		stop := context.AfterFunc(ctx, func() { _ = ps.stream.Reset() }) // the next call reports it
		_, err = ps.stream.Write(ps.expected)
		stop()
	}
	if err == nil {
		err = ps.readEcho(ctx)
	}
	if err != nil {
		return sample{}, err
	}
	return sample{sent, time.Since(sent)}, nil
}

// readEcho reads the echo that is expected, if any.
func (ps *pingStream) readEcho(ctx context.Context) error {
	if len(ps.expected) == 0 {
		return nil
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = ps.stream.SetReadDeadline(time.Now()) // the read reports a failure
	})
	echo := make([]byte, len(ps.expected))
	n, err := io.ReadFull(ps.stream, echo)
	if !stop() {
		<-interrupted
		_ = ps.stream.SetReadDeadline(time.Time{})
	}
	if !bytes.HasPrefix(ps.expected, echo[:n]) {
		return fmt.Errorf("%w: the echo differs", route.ErrMalformed)
	}
	ps.expected = ps.expected[n:]
	return err
}
