package mesh

// A link is a stream to a neighbour, with a goroutine that reads and one that writes.
// The reader never runs a callback or waits for another link. The writer takes topology
// first, then each channel's outbox, then a little of the states that repair sends, then
// the queue of all other frames.

import (
	"bufio"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh/internal/backlog"
	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/wire"
)

const (
	// queueLimit bounds the bytes that wait for a link, or for a channel's callbacks.
	// Each item costs itemCost more.
	queueLimit, itemCost = 8 << 20, 128
	// A neighbour that takes less than batchSize in stallTimeout loses its link.
	batchSize, stallTimeout = 32 << 10, 30 * time.Second
)

type link struct {
	mesh     *Mesh
	peer     peer.ID
	outbound bool
	stream   *missive.Stream
	in       *bufio.Reader
	ctx      context.Context
	cancel   context.CancelFunc
	queue    *backlog.Queue[[]byte]
	// hasRepair says that the neighbour's hello offered Repair frames.
	hasRepair bool

	// The mesh's lock guards these.
	exchange  graph.Exchange
	outboxes  map[*Channel]*outbox
	transfers map[*Channel][]*wire.Frame // a state or its patches, on their way out
	rounds    map[*Channel]*round        // repairs in which we are the asker
}

func newLink(m *Mesh, stream *missive.Stream, outbound bool) *link {
	return &link{
		mesh: m, peer: stream.Peer(), outbound: outbound, stream: stream, in: bufio.NewReader(stream),
		queue: backlog.New[[]byte](queueLimit), exchange: graph.Exchange{Tag: graph.TagOf(stream.Peer())},
		outboxes: map[*Channel]*outbox{}, transfers: map[*Channel][]*wire.Frame{}, rounds: map[*Channel]*round{},
	}
}

// send queues an encoded frame, or counts and reports that there is no room.
func (l *link) send(frame []byte) bool {
	queued := l.queue.Put(frame, len(frame)+itemCost)
	if !queued {
		l.mesh.drop(errQueueFull)
	}
	return queued
}

// run serves an installed link until it ends.
func (l *link) run() {
	m := l.mesh
	defer m.linked.Done()
	defer l.stream.Close()
	context.AfterFunc(l.ctx, func() { l.stream.Close() })
	written := make(chan error, 1)
	go func() {
		err := l.write()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = errors.Join(err, l.stream.Reset())
		}
		written <- err
	}()
	err := l.read()
	l.cancel()

	m.mu.Lock()
	if m.links[l.exchange.Tag] == l {
		delete(m.links, l.exchange.Tag)
		m.self.changed = true
		m.table.Changed = true
		m.addLostContact(time.Now(), m.table.Get(l.exchange.Tag), l.outbound)
		m.signal()
	}
	m.mu.Unlock()
	m.config.Logger.Debug("link ended", "peer", l.peer, "error", errors.Join(err, <-written))
	for {
		if _, ok := l.queue.Take(); !ok {
			return
		}
		m.drop(errLinkLost)
	}
}

// skipped reports whether err concerns one frame only, so that the link can go on.
func skipped(err error) bool {
	return errors.Is(err, wire.ErrMalformed) || errors.Is(err, wire.ErrTooLarge)
}

func (l *link) read() error {
	for {
		f, err := wire.Read(l.in, wire.MaxFrame)
		if err == nil {
			err = l.mesh.onFrame(l, f)
		} else if !skipped(err) {
			return err
		}
		l.mesh.drop(err)
	}
}

// onFrame acts on a frame, or says why it is dropped.
func (m *Mesh) onFrame(l *link, f *wire.Frame) error {
	if f.GetHops() >= maxHops {
		return errHopLimit
	}
	f.Hops++
	switch kind := f.GetKind().(type) {
	case *wire.Frame_Topology:
		m.onTopology(l, kind.Topology)
		return nil
	case *wire.Frame_Digest:
		return m.onDigest(l, kind.Digest)
	case *wire.Frame_Repair:
		return m.onRepair(l, f)
	case *wire.Frame_Gossip:
		return m.onGossip(l, f)
	case *wire.Frame_Unicast:
		return m.onUnicast(l, f)
	case *wire.Frame_Broadcast:
		return m.onBroadcast(l, f)
	}
	return errUnknownFrame
}

// write returns nil once the link has ended, or has sent its final frames after Close.
func (l *link) write() error {
	for {
		batch, closing := l.gather()
		switch {
		case len(batch) > 0:
			if err := l.writeInPieces(batch); err != nil {
				return err
			}
		case closing:
			return l.stream.CloseWrite()
		case !l.queue.Wait(l.ctx):
			return nil
		}
	}
}

// writeInPieces gives each piece of the batch a deadline of its own, so that a slow neighbour
// is not taken for a stalled one.
func (l *link) writeInPieces(batch []byte) error {
	for piece := range slices.Chunk(batch, batchSize) {
		if err := l.stream.SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
			return err
		}
		if _, err := l.stream.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// gather returns what to write next.
func (l *link) gather() (batch []byte, closing bool) {
	m := l.mesh
	var topology *wire.Topology
	var outboxes map[*Channel]*outbox
	m.mu.Lock()
	closing = m.closed
	if l.exchange.Pending() {
		topology = m.table.TakePending(&l.exchange)
	}
	if len(l.outboxes) > 0 { // a new map, since ranging over one costs as much as it ever held
		outboxes, l.outboxes = l.outboxes, map[*Channel]*outbox{}
	}
	transfers := l.takeTransfers()
	m.mu.Unlock()

	if topology != nil {
		batch = wire.Append(batch, &wire.Frame{Kind: &wire.Frame_Topology{Topology: topology}})
	}
	for _, o := range outboxes {
		batch = o.appendTo(batch)
	}
	for _, f := range transfers {
		batch = wire.Append(batch, f)
	}
	for limit := len(batch) + batchSize; len(batch) < limit; {
		frame, ok := l.queue.Take()
		if !ok {
			break
		}
		batch = append(batch, frame...)
	}
	return batch, closing
}

// takeTransfers returns the next frame of each transfer, up to batchSize in all, so that a
// large state delays nothing else.
func (l *link) takeTransfers() (taken []*wire.Frame) {
	size := 0
	for c, frames := range l.transfers {
		taken = append(taken, frames[0])
		l.transfers[c] = frames[1:]
		if len(frames) == 1 {
			delete(l.transfers, c)
		}
		size += proto.Size(frames[0])
		if size >= batchSize {
			break
		}
	}
	return taken
}
