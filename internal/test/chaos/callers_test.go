package chaos

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/missive/missive"
)

const (
	streamProtocol = "/stream"
	// Only this protocol's handler is ever removed, since that excuses a loss.
	removable = "/removable"
	// linger is how long Close may wait past its limit, as it releases a byte stream: a second
	// for the last write, and a quarter for the peer's end.
	linger = 1250 * time.Millisecond
)

var (
	protocols = []string{"/one", "/two", removable}
	options   = map[mode][]missive.Option{
		unordered:  {missive.Unordered},
		unreliable: {missive.Unreliable},
		datagram:   {missive.Unreliable, missive.Unordered},
		replaySafe: {missive.ReplaySafe},
		urgent:     {missive.Urgent},
		backseat:   {missive.Background},
		redundant:  {missive.Redundant},
		expiring:   {missive.Lifetime(time.Hour)},
	}
)

// work is one caller.
func (w *world) work(side int, r dice) {
	ctx := context.Background()
	for range w.steps {
		if w.style != stampede && w.style != churn {
			w.pause(ctx, w.thinkingTime(r))
		}
		if w.stormy.Err() != nil {
			return
		}
		p := w.current[side].Load()
		c := call{protocol: protocols[0], mode: pick(r, w.modes...), task: pick(r, w.tasks...), size: idSize}
		switch w.style {
		case stampede:
			p.request(ctx, c, w.duration/2)
		case churn:
			roundTrip := time.Duration(w.dialTime.Load()) // on UDP
			p.request(ctx, c, roundTrip/4+r.upTo(roundTrip))
		default:
			p.act(ctx, pick(r, w.actions...), r)
		}
	}
}

func (w *world) thinkingTime(r dice) time.Duration {
	return pick(r, 0, r.upTo(4*w.duration/time.Duration(w.steps)))
}

// timeout returns one that has passed, or is near the time of a dial, or is ample.
func (w *world) timeout(r dice) time.Duration {
	dial := time.Duration(w.dialTime.Load())
	return pick(r, -time.Second, dial, dial, r.upTo(2*dial), r.upTo(10*dial), r.upTo(10*dial), w.duration/10, w.duration/10, r.upTo(w.duration/2))
}

// patience returns the timeout of a call that message has made.
func (w *world) patience(c call, r dice) time.Duration {
	if c.need == needTime {
		return w.requestTimeout
	}
	return w.timeout(r)
}

// pacer returns the pause between a stream's writes. Among failing paths, some streams last long.
func (w *world) pacer(ctx context.Context, c call) func() {
	if w.style != roaming || c.id%2 == 0 {
		return func() {}
	}
	r := newDice(w.seed, 2<<32+uint64(c.id))
	return func() { w.pause(ctx, r.upTo(w.duration/20)) }
}

// message returns a call of Send, Request or OpenStream.
func (w *world) message(r dice) call {
	c := call{protocol: pick(r, protocols...), mode: pick(r, w.modes...), task: pick(r, w.tasks...), depth: 1 + r.IntN(2)}
	c.size = idSize + r.IntN(pick(r, 1, 100, 100, 4000))
	if w.large && r.IntN(16) == 0 {
		c.size = idSize + r.IntN(maxSize-idSize)
	}
	if !c.mode.isReliable() {
		c.size = min(c.size, missive.MaxUnreliableSize)
	} else if w.style == roaming && r.IntN(4) > 0 {
		c.need = needTime
	}
	return c
}

func (p *process) act(ctx context.Context, a action, r dice) {
	c := p.message(r)
	switch a {
	case doSend:
		p.send(ctx, c, p.patience(c, r))
	case doBurst:
		c.task, c.size = answer, min(c.size, 4000)
		for range 2 + r.IntN(12) {
			p.send(ctx, c, p.patience(c, r))
		}
	case doRequest:
		p.request(ctx, c, p.patience(c, r))
	case doStream:
		p.stream(ctx, c, p.patience(c, r), r)
	case doChannel:
		p.useChannel(ctx, c, r)
	case doFlush:
		p.flush(ctx, p.patience(c, r), r.IntN(2) == 0)
	case doDisconnect:
		p.disconnect()
	case doRedial:
		p.redial(ctx, r)
	case doReplace:
		p.handle(pick(r, protocols...))
	case doRemove:
		p.record(ctx, call{method: unhandle, protocol: removable}, 0, func(context.Context, call) outcome {
			p.Handle(removable, nil)
			return outcome{}
		})
		p.pause(ctx, p.timeout(r))
		p.handle(removable)
	}
}

// record makes a call, and puts it in the history.
func (p *process) record(ctx context.Context, c call, within time.Duration, do func(context.Context, call) outcome) outcome {
	c.node = p.node
	c = p.recorder.begin(c, within)
	limited, cancel := context.WithDeadline(ctx, p.recorder.start.Add(c.deadline))
	defer cancel()
	o := do(limited, c)
	o.orphaned = ctx.Err() != nil
	p.recorder.end(c, o)
	return o
}

func (p *process) send(ctx context.Context, c call, within time.Duration) {
	c.method = send
	if c.task == wait { // nothing ends a one-way handler's ctx but the node
		c.task = answer
	}
	p.record(ctx, c, within, func(ctx context.Context, c call) outcome {
		data := c.payload()
		defer clear(data) // Send has made its copy
		return outcomeOf(p.Send(ctx, p.peer(), c.protocol, data, options[c.mode]...))
	})
}

func (p *process) request(ctx context.Context, c call, within time.Duration) outcome {
	c.method = request
	return p.record(ctx, c, within, func(ctx context.Context, c call) outcome {
		data := c.payload()
		defer clear(data)
		reply, err := p.Request(ctx, p.peer(), c.protocol, data, options[c.mode]...)
		return c.outcomeOf(reply, err)
	})
}

// outcomeOf is for a request.
func (c call) outcomeOf(reply []byte, err error) outcome {
	o := outcomeOf(err)
	if remote, ok := errors.AsType[*missive.RemoteError](err); ok && strings.HasPrefix(remote.Message, failurePrefix) {
		o.wrongReply = remote.Message != c.failure().Error()
	} else if err == nil {
		o.wrongReply = !bytes.Equal(reply, c.reply())
	}
	return o
}

// useChannel opens a private channel, makes calls like c on it for a while, and closes it.
func (p *process) useChannel(ctx context.Context, c call, r dice) {
	var channel *missive.Channel
	p.record(ctx, call{method: open, protocol: c.protocol, mode: c.mode, need: c.need}, p.patience(c, r), func(ctx context.Context, opening call) outcome {
		var err error
		channel, err = p.OpenChannel(ctx, p.peer(), c.protocol, options[c.mode]...)
		c.channel = opening.id
		return outcomeOf(err)
	})
	if channel == nil {
		return
	}
	defer channel.Close()
	for range r.IntN(12) {
		c.method = pick(r, send, send, request, flush)
		p.record(ctx, c, p.patience(c, r), func(ctx context.Context, c call) outcome {
			switch c.method {
			case send:
				return outcomeOf(channel.Send(ctx, c.payload()))
			case request:
				return c.outcomeOf(channel.Request(ctx, c.payload()))
			}
			return outcomeOf(channel.Flush(ctx))
		})
		c.size = min(c.size, 4000)
		p.pause(ctx, p.thinkingTime(r)/2)
	}
}

func (p *process) stream(ctx context.Context, c call, within time.Duration, r dice) {
	c.method, c.protocol, c.mode = stream, streamProtocol, ordered
	p.record(ctx, c, within, func(ctx context.Context, c call) outcome {
		s, err := p.OpenStream(ctx, p.peer(), c.protocol)
		if err != nil {
			return outcomeOf(err)
		}
		defer s.Close()
		var end streamEnd
		o := outcomeOf(p.converse(ctx, s, c, &end, r))
		o.stream = end
		return o
	})
}

// converse writes c's payload and reads the reply, or leaves half way.
func (p *process) converse(ctx context.Context, s *missive.Stream, c call, end *streamEnd, r dice) error {
	deadline, _ := ctx.Deadline()
	s.SetDeadline(deadline)
	data, leaves := c.payload(), r.IntN(4) == 0
	if leaves {
		data = data[:r.IntN(len(data))]
	}
	err := end.write(s, data, r, p.pacer(ctx, c))
	if c.task == wait {
		<-ctx.Done()
	}
	if c.task == wait || leaves && r.IntN(2) == 0 {
		return errors.Join(err, s.Reset())
	}
	end.closed = true
	if leaves || err != nil {
		return errors.Join(err, s.Close())
	}
	return errors.Join(s.CloseWrite(), end.readAll(s, c.reply()))
}

func (p *process) flush(ctx context.Context, within time.Duration, all bool) {
	c := call{method: flush}
	if p.style == roaming && within == p.requestTimeout {
		c.need = needTime
	}
	p.record(ctx, c, within, func(ctx context.Context, _ call) outcome {
		if all {
			return outcomeOf(p.Flush(ctx))
		}
		return outcomeOf(p.Flush(ctx, p.peer().ID()))
	})
}

func (p *process) disconnect() {
	p.record(context.Background(), call{method: disconnect}, p.limits.CloseTimeout, func(context.Context, call) outcome {
		return outcomeOf(p.Disconnect(p.peer().ID()))
	})
}

func (p *process) close() {
	p.record(context.Background(), call{method: closeNode}, p.limits.CloseTimeout+linger, func(context.Context, call) outcome {
		return outcomeOf(p.Close())
	})
}

// redial disconnects, and makes a call whose deadline falls as the next handshake ends.
func (p *process) redial(ctx context.Context, r dice) {
	p.disconnect()
	dial := time.Duration(p.dialTime.Load())
	within := pick(r, dial, dial*3/4+r.upTo(dial/2))
	switch r.IntN(6) {
	case 0:
		p.timeDial(ctx)
	case 1:
		p.request(ctx, p.message(r), within)
	case 2:
		p.stream(ctx, p.message(r), within, r)
	default:
		p.send(ctx, p.message(r), within)
	}
}

// timeDial connects, and keeps how long that took if there was no connection.
func (p *process) timeDial(ctx context.Context) {
	dials := len(p.Stats().Conns) == 0
	p.record(ctx, call{method: connect}, min(p.duration/4, time.Second), func(ctx context.Context, _ call) outcome {
		start := time.Now()
		err := p.Connect(ctx, p.peer())
		if took := time.Since(start); dials && err == nil && took > 0 {
			p.dialTime.Store(int64(took))
		}
		return outcomeOf(err)
	})
}
