package peers

// Early data is messages, requests and streams that wait for a dial and leave with its
// handshake, which saves them a round trip.

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/session/native"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// An earlyItem is early data that a dial carries for one of its waiters.
type earlyItem struct {
	*session.EarlyData
	waiter *waiter
	result *session.EarlyResult // among the waiter's results
}

func (w *waiter) owns(item earlyItem) bool { return item.waiter == w }

// isSent reports whether any of w's early data has left, so that it cannot be withdrawn.
func (w *waiter) isSent() bool {
	return w.dial.state != racing && slices.ContainsFunc(w.dial.early, w.owns)
}

// mayHaveRun reports whether a handler may have been given w's early data, though its dial has failed it.
func (w *waiter) mayHaveRun() bool { return w.zeroRTT || w.isSent() && !w.dial.wasRefused() }

// carries reports whether the dial's early data opens the shared channel for key.
func (d *dial) carries(key session.Key) bool {
	return slices.ContainsFunc(d.early, func(item earlyItem) bool { return !item.IsStream && item.Key == key })
}

// wasRefused reports whether the peer has answered that it took nothing from the dial.
func (d *dial) wasRefused() bool {
	_, ok := errors.AsType[*fault.StatusError](d.err)
	return ok
}

func (d *dial) earlyData() []*session.EarlyData {
	data := make([]*session.EarlyData, len(d.early))
	for i, item := range d.early {
		data[i] = item.EarlyData
	}
	return data
}

// addEarlyData gives w's dial a copy of as much of early as it can take. A channel has room
// for one message in the handshake.
func (t *Table) addEarlyData(w *waiter, early []session.EarlyData) {
	d := w.dial
	for i, data := range early {
		hasRoom := d.state == racing && !d.cautious && len(d.early) < min(native.MaxEarlyData, t.env.Channels)
		if hasRoom && native.FitsHandshake(t.env, &data) && (data.IsStream || !d.carries(data.Key)) {
			data.Offer.Payload = bytes.Clone(data.Offer.Payload)
			w.oneWay = !data.IsStream && !data.IsRequest
			d.early = append(d.early, earlyItem{&data, w, &w.results[i]})
		}
	}
}

// cautionLasts is how long after a peer has said that it is closing it may still be.
const cautionLasts = time.Minute

// PeerIsClosing implements session.Host. What left with a handshake as the peer's socket closed would be
// in doubt. So until one gets through, dials to it wait for the peer's answer.
func (t *Table) PeerIsClosing(id peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.history.closing.Add(id, time.Now())
}

func (t *Table) mayBeClosing(id peer.ID) bool {
	saidAt, _ := t.history.closing.Peek(id)
	return time.Since(saidAt) < cautionLasts
}

// zeroRTTOptions returns the options that put a new dial's early data in the handshake's first
// packet, or nil if it is not safe to replay.
func (t *Table) zeroRTTOptions(d *dial) *message.Context {
	if len(d.early) == 0 || !d.early[0].Key.ReplaySafe || !t.env.Stack.AllowsEarlyData() || !t.env.AllowsZeroRTT() {
		return nil
	}
	request, err := native.EarlyRequest(t.env, d.earlyData())
	if err != nil {
		return nil // the negotiation encodes the same, and will report it
	}
	options := new(message.Context)
	route.EarlyDataKey.Set(options, request)
	return options
}

// setResults takes the lock, and stores what the session has made of the early data.
func (t *Table) setResults(d *dial, results []session.EarlyResult) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, item := range d.early {
		*item.result = results[i]
	}
}

// handOverEarlyData gives the outboxes the channels that an established dial has opened, so that
// later messages follow the early ones. It cancels the requests and streams that nobody waits for.
func (t *Table) handOverEarlyData(d *dial) {
	for _, item := range d.early {
		if !item.IsStream {
			o := t.holdOutbox(d.peer, item.Key)
			o.sender.CompareAndSwap(nil, new(item.result.Sender))
			t.releaseOutbox(d.peer, o)
		}
		if item.waiter.state == abandoned {
			t.dialing.Go(func() { discard(item.result) }) // it takes the connection's lock
		}
	}
}

func discard(result *session.EarlyResult) {
	if result.Await != nil {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_, _ = result.Await(ctx) // tells the peer to cancel the handler
	} else if result.Stream != nil {
		_ = result.Stream.Reset() // the caller has had its error
	}
}

// doubtEarlyData reports the one-way messages that a failed dial has sent. If the peer refused
// them, a Send that still waits returns that error instead.
func (t *Table) doubtEarlyData(d *dial) {
	for _, item := range d.early {
		if w := item.waiter; w.oneWay && (w.state == accepted || !d.wasRefused()) {
			t.addDoubt(&fault.DeliveryError{Peer: d.peer.id, Protocol: item.Key.Protocol, Err: d.err})
		}
	}
}

// awaitEarlyData waits for the negotiating dials that have sent one-way messages to the given
// peers, or to any. If ctx ends first it names those messages. It needs the lock.
func (t *Table) awaitEarlyData(ctx context.Context, ids []peer.ID) error {
	var dials []*dial
	for p := range t.records(ids) {
		if d := p.negotiating(); d != nil && slices.ContainsFunc(d.early, func(item earlyItem) bool { return item.waiter.oneWay }) {
			dials = append(dials, d)
		}
	}
	var errs []error
	for _, d := range dials {
		var err error
		for err == nil && d.state == negotiating {
			err = d.peer.changed.Wait(ctx, &t.mu)
		}
		for _, item := range d.early {
			if d.state == negotiating && item.waiter.state == accepted {
				errs = append(errs, &fault.DeliveryError{Peer: d.peer.id, Protocol: item.Key.Protocol, Err: err})
			}
		}
	}
	return errors.Join(errs...)
}
