// Package retransmit makes a channel reliable. It keeps each message until the path
// reports that it arrived, resends it if it was lost, and discards duplicates.
//
// A frame is a 32-bit number, a count of parts, and the message. The count is zero
// unless the MTU has shrunk below the message since it was made; then the part's
// index follows.
package retransmit

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	headerSize = 5
	// window is how far a sender runs ahead of its oldest unacknowledged message. A
	// receiver allows twice that.
	window   = 8192
	partSize = 600 // fits the smallest path, beside a channel's header
	partCost = 64
)

// Layer is the layer.
type Layer struct{}

// Spec implements route.Layer.
func (Layer) Spec() route.Spec {
	return route.Spec{
		Name:     "retransmit",
		Needs:    message.Acknowledged,
		Provides: message.Reliable,
		Removes:  message.Ordered,
		Cost:     3,
		Depth:    route.DepthRetransmit,
		Overhead: headerSize,
	}
}

// Open implements route.Layer.
func (Layer) Open(h *route.Hop) (route.Stage, error) { return &stage{hop: h}, nil }

type stage struct {
	hop *route.Hop

	unacked queue.Ring[kept] // from number first on
	first   uint64
	lost    queue.Ring[token]
	full    bool // Room has said no for the window's sake

	arrived ranges.Set
	parts   map[uint64][][]byte
}

type kept struct {
	body    []byte
	receipt message.Receipt
	expires time.Time
	values  message.Values
	headers [31]byte // that the layers above pushed
	pushed  uint8
	parts   uint8 // not yet acknowledged
	copied  bool  // body is ours
	expired bool
	done    bool
}

func (s *stage) free(k *kept) {
	if k.copied {
		s.hop.Queue(-len(k.body))
		pool.Put(k.body)
	}
	k.body, k.copied = nil, false
}

// A token is a message's number, and in its low byte 0 for the whole or a part's index plus 1.
type token uint64

func (t token) number() uint64 { return uint64(t >> 8) }

func (t token) part() int { return int(t&0xff) - 1 }

func (s *stage) Down(m *message.Message) error {
	if s.unacked.Len() == 2*window {
		return fmt.Errorf("%w: the peer acknowledges nothing", route.ErrLimit)
	}
	number := s.first + uint64(s.unacked.Len())
	k := s.unacked.Add()
	k.receipt, k.expires = m.Receipt, m.Expires
	k.values = m.Context().Values()
	if len(m.Headers()) > len(k.headers) {
		m.Data()
		k.expires = time.Time{} // what must be resent can no longer be told from the rest
	}
	k.body, k.pushed = m.Body(), uint8(copy(k.headers[:], m.Headers()))
	k.copied = !m.Stable()
	if k.copied {
		k.body = append(pool.Get(len(k.body))[:0], k.body...)
		s.hop.Queue(len(k.body))
	}
	return s.send(m, k, token(number<<8))
}

// send sends m, which holds a kept message, or the part of it that t names.
func (s *stage) send(m *message.Message, k *kept, t token) error {
	count := (m.Len() + partSize - 1) / partSize
	switch part := t.part(); {
	case part >= 0:
		m.SetData(m.Data()[part*partSize : min(m.Len(), (part+1)*partSize)])
		m.Push(1)[0] = byte(part)
	case count > 1 && m.Len()+headerSize > s.hop.MTU():
		k.parts = uint8(count)
		for part := range count {
			s.lost.Push(t + token(part) + 1)
		}
		s.hop.Wake()
		return nil
	default:
		count = 0
	}
	header := m.Push(headerSize)
	binary.BigEndian.PutUint32(header, uint32(t.number()))
	header[4] = byte(count)
	m.Receipt = message.Receipt{To: s, Token: uint64(t)}
	return s.hop.Down(m)
}

// find returns the message that a token is about, or nil if that no longer matters.
func (s *stage) find(t token) *kept {
	if t.number() < s.first || s.unacked.Len() == 0 {
		return nil
	}
	if k := s.unacked.At(int(t.number() - s.first)); !k.done && (!k.expired || t.part() < 0) {
		return k
	}
	return nil
}

func (s *stage) Settle(number uint64, arrived bool) {
	t := token(number)
	k := s.find(t)
	switch {
	case k == nil:
		return
	case !arrived:
		s.lost.Push(t)
		s.hop.Wake()
		return
	case t.part() >= 0:
		k.parts--
		if k.parts > 0 {
			return
		}
	}
	s.free(k)
	k.done = true
	// Where messages expire, one counts as arrived only once the peer has, or knows to skip,
	// all before it. Until then it may be held back there.
	var receipt message.Receipt
	if k.expires.IsZero() {
		receipt, k.receipt = k.receipt, receipt
	}
	for s.unacked.Len() > 0 && s.unacked.At(0).done {
		held := s.unacked.At(0).receipt
		s.unacked.Drop()
		s.first++
		held.Settle(true)
	}
	if s.full {
		s.full = false
		s.hop.Wake()
	}
	receipt.Settle(true)
}

func (s *stage) Room(need message.Props) bool {
	s.full = s.unacked.Len() >= window
	return !s.full && s.hop.Room(need) && s.lost.Len() == 0
}

func (s *stage) Pull() {
	for s.lost.Len() > 0 && s.hop.Room(s.hop.Need().Props) {
		t := s.lost.Pop()
		k := s.find(t)
		if k == nil {
			continue
		}
		if !k.expired && !k.expires.IsZero() && !s.hop.Now().Before(k.expires) {
			// Only the headers go again, so that the layers above see no gap.
			receipt := k.receipt
			s.free(k)
			k.receipt, k.expired, t = message.Receipt{}, true, t&^0xff
			receipt.Settle(false)
		}
		m := message.New(k.body)
		m.Context().SetValues(k.values)
		copy(m.Push(int(k.pushed)), k.headers[:])
		if err := s.send(m, k, t); err != nil {
			s.hop.Fail(err)
		}
		m.Release()
	}
	s.hop.Pull()
}

func (s *stage) Up(m *message.Message) error {
	header, ok := m.Pop(headerSize)
	if !ok {
		return fmt.Errorf("%w: a short retransmit frame", route.ErrMalformed)
	}
	next := s.arrived.Next()
	number := ranges.Expand(binary.BigEndian.Uint32(header), next)
	switch {
	case number >= next+2*window:
		return fmt.Errorf("%w: a message far beyond the window", route.ErrMalformed)
	case header[4] != 0 && !s.arrived.Has(number):
		if whole, err := s.takePart(m, number, int(header[4])); !whole {
			return err
		}
	}
	if !s.arrived.Add(number, number+1) {
		s.hop.Drop(drop.Duplicate)
		return nil
	}
	if len(s.parts) > 0 {
		s.dropParts(number)
	}
	return s.hop.Up(m)
}

// takePart keeps a part. If it was the last, m becomes the whole message.
func (s *stage) takePart(m *message.Message, number uint64, count int) (whole bool, err error) {
	if s.parts == nil {
		s.parts = map[uint64][][]byte{}
	}
	parts := s.parts[number]
	if parts == nil {
		parts = make([][]byte, count)
		s.parts[number] = parts
		s.hop.Pin(count * (partSize + partCost))
	}
	index, ok := m.Pop(1)
	if !ok || count != len(parts) || int(index[0]) >= count || m.Len() > partSize {
		return false, fmt.Errorf("%w: parts that do not fit together", route.ErrMalformed)
	}
	parts[index[0]] = bytes.Clone(m.Data())
	if slices.ContainsFunc(parts, func(part []byte) bool { return part == nil }) {
		return false, nil
	}
	m.SetData(slices.Concat(parts...))
	return true, nil
}

func (s *stage) dropParts(number uint64) {
	s.hop.Pin(-len(s.parts[number]) * (partSize + partCost))
	delete(s.parts, number)
}

func (s *stage) Close(error) {
	for s.unacked.Len() > 0 {
		s.free(s.unacked.At(0))
		s.unacked.Drop()
	}
}
