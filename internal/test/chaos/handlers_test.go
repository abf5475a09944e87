package chaos

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/missive/missive"
)

var errUnknownCall = errors.New("the data names no call")

// failurePrefix tells a handler's errors from those that the peer's node may give for it.
const failurePrefix = "failure of #"

// failure is the error that c's handler returns.
func (c call) failure() error { return fmt.Errorf("%s%d", failurePrefix, c.id) }

func (p *process) handle(protocol string) {
	p.record(context.Background(), call{method: handle, protocol: protocol}, 0, func(context.Context, call) outcome {
		p.Handle(protocol, p.serve, missive.ReplaySafe)
		return outcome{}
	})
}

func (p *process) serve(ctx context.Context, m *missive.Message) error {
	id := uint64(math.MaxUint64)
	if len(m.Data()) >= idSize {
		id = binary.BigEndian.Uint64(m.Data())
	}
	index, c, known := p.recorder.beginRun(p.node, id)
	garbled := true
	defer func() { p.recorder.endRun(index, garbled, streamEnd{}) }()
	if !known || c.method != send && c.method != request {
		return errUnknownCall
	}
	ok := p.perform(ctx, c)
	// Compared last, for the message is lent until the handler returns.
	garbled = !bytes.Equal(m.Data(), c.payload()) || m.Protocol() != c.protocol || m.Peer() != p.peer().ID() || c.node.side == p.node.side
	if !ok || c.method == request && m.Reply(c.reply()) != nil {
		return c.failure()
	}
	return nil
}

func (p *process) serveStream(ctx context.Context, s *missive.Stream) error {
	var id [idSize]byte
	if _, err := io.ReadFull(s, id[:]); err != nil && p.style == roaming {
		return nil // a reset would put what the caller wrote in doubt
	} else if err != nil {
		return err
	}
	index, c, known := p.recorder.beginRun(p.node, binary.BigEndian.Uint64(id[:]))
	garbled := !known || c.method != stream || s.Peer() != p.peer().ID() || c.node.side == p.node.side
	end := streamEnd{read: idSize}
	defer func() { p.recorder.endRun(index, garbled, end) }()
	if garbled {
		return errUnknownCall
	}
	if c.task != fail && !p.perform(ctx, c) {
		return c.failure()
	}
	if err := end.readAll(s, c.payload()); err != nil {
		return err
	}
	if err := end.write(s, c.reply(), p.diceFor(c), p.pacer(ctx, c)); err != nil {
		return err
	}
	if c.task == fail { // so late that the caller could take the reply for a whole one
		return c.failure()
	}
	end.closed = true
	return nil
}

func (p *process) diceFor(c call) dice { return newDice(p.seed, 1<<32+uint64(c.id)) }

// perform does c's task, and reports whether its handler is to succeed. Once the storm
// is over, what is still queued takes no time.
func (p *process) perform(ctx context.Context, c call) bool {
	switch stormy := p.stormy.Err() == nil; {
	case c.task == wait:
		<-ctx.Done()
		return false
	case c.task == callBack && c.depth > 0 && c.need == needOutcome:
		p.request(ctx, call{protocol: c.protocol, size: idSize, task: callBack, depth: c.depth - 1, need: c.need}, p.requestTimeout)
	case c.task == callBack && c.depth > 0 && stormy:
		r := p.diceFor(c)
		back := p.message(r)
		back.depth, back.need = c.depth-1, "" // it may wait behind a one-way handler that waits for it
		p.request(ctx, back, p.timeout(r))
	case c.task == dawdle:
		p.pause(ctx, p.timeout(p.diceFor(c)))
	case c.task == meddle && stormy:
		r := p.diceFor(c)
		p.act(ctx, pick(r, p.actions...), r)
	}
	return c.task != fail
}
