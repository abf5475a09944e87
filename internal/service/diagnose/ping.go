package diagnose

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
	mu    sync.Mutex
	lines map[peer.ID]*line
	freed wait.Cond
}

// A line is the stream to one peer.
type line struct {
	session    session.Session
	timer      *time.Timer
	busy, over bool
	answered   sample // the latest

	// These belong to whoever made it busy.
	stream session.Stream
	owed   []byte // the echo still to come, of a ping whose caller may have left
}

type sample struct {
	sent time.Time
	rtt  time.Duration
}

// Ping returns how long the peer of s takes to echo a ping. Calls that wait for the
// stream together share the next one.
func (p *Pinger) Ping(ctx context.Context, s session.Session) (time.Duration, error) {
	for {
		l, rtt, err := p.take(ctx, s)
		if l == nil {
			return rtt, err
		}
		reused := l.stream != nil
		got, err := l.ping(ctx)
		abandoned := ctx.Err() != nil && errors.Is(err, os.ErrDeadlineExceeded)
		p.give(l, got, err != nil && !abandoned)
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

// take waits for the line to the peer, or for the round trip of a ping sent meanwhile.
func (p *Pinger) take(ctx context.Context, s session.Session) (*line, time.Duration, error) {
	id, asked := s.Identity().Peer, time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := p.lines[id]; l != nil; l = p.lines[id] {
		if l.session != s {
			p.end(l)
			break
		}
		if !l.busy {
			l.busy = true
			return l, 0, nil
		}
		if err := p.freed.Wait(ctx, &p.mu); err != nil {
			return nil, 0, fmt.Errorf("ping %s: %w", id, err)
		}
		if !l.answered.sent.Before(asked) {
			return nil, l.answered.rtt, nil
		}
	}
	l := &line{session: s, busy: true}
	l.timer = time.AfterFunc(streamLife, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		l.over = true
		if !l.busy {
			p.end(l)
		}
	})
	if p.lines == nil {
		p.lines = map[peer.ID]*line{}
	}
	p.lines[id] = l
	return l, 0, nil
}

// give frees a line.
func (p *Pinger) give(l *line, got sample, broken bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.busy, l.answered = false, got
	if broken || l.over {
		p.end(l)
	}
	p.freed.Broadcast()
}

// end takes a line out of use, and closes its stream unless that is busy.
func (p *Pinger) end(l *line) {
	l.over = true
	l.timer.Stop()
	if id := l.session.Identity().Peer; p.lines[id] == l {
		delete(p.lines, id)
	}
	switch {
	case l.busy || l.stream == nil:
	case len(l.owed) > 0:
		_ = l.stream.Reset() // nobody waits for it
	default:
		_ = l.stream.Close()
	}
}

// ping sends one ping, after hearing out any that was abandoned. If ctx ends while it
// waits for an echo, it returns os.ErrDeadlineExceeded and the stream is still good.
func (l *line) ping(ctx context.Context) (sample, error) {
	if err := l.hear(ctx); err != nil {
		return sample{}, err
	}
	l.owed = make([]byte, pingSize)
	rand.Read(l.owed[1:]) // a first byte of 0 is no multistream line, so nothing is held back
	sent := time.Now()
	var err error
	if l.stream == nil {
		l.stream, err = l.session.OpenStream(ctx, session.Offer{Protocol: wire.Ping, Payload: l.owed}, session.Terms{Require: session.Default})
	} else {
		stop := context.AfterFunc(ctx, func() { _ = l.stream.Reset() }) // the next call reports it
		_, err = l.stream.Write(l.owed)
		stop()
	}
	if err == nil {
		err = l.hear(ctx)
	}
	if err != nil {
		return sample{}, err
	}
	return sample{sent, time.Since(sent)}, nil
}

// hear reads what the peer owes.
func (l *line) hear(ctx context.Context) error {
	if len(l.owed) == 0 {
		return nil
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = l.stream.SetReadDeadline(time.Now()) // the read reports a failure
	})
	echo := make([]byte, len(l.owed))
	n, err := io.ReadFull(l.stream, echo)
	if !stop() {
		<-interrupted
		_ = l.stream.SetReadDeadline(time.Time{})
	}
	if !bytes.HasPrefix(l.owed, echo[:n]) {
		return fmt.Errorf("%w: the echo differs", route.ErrMalformed)
	}
	l.owed = l.owed[n:]
	return err
}
