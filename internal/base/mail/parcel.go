package mail

import (
	"sync"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/message"
)

// datagramCost is what a datagram counts for, besides its bytes.
const datagramCost = 256

// A parcel is copies of datagrams, with their addresses and typed keys.
type parcel struct {
	messages []*message.Message
	data     []byte
	size     int
	room     *int // that it takes its size from
}

var parcels = sync.Pool{New: func() any { return new(parcel) }}

func newParcel(batch []*message.Message) *parcel {
	size := 0
	for _, m := range batch {
		size += m.Len()
	}
	p := parcels.Get().(*parcel)
	p.data = pool.Get(size)[:0]
	p.size = cap(p.data) + len(batch)*datagramCost
	for _, m := range batch {
		start := len(p.data)
		p.data = m.AppendTo(p.data)
		own := message.New(p.data[start:len(p.data):len(p.data)])
		from, to := m.Context(), own.Context()
		to.Inherit(from.Parent())
		to.SetSource(from.Source())
		to.SetDestination(from.Destination())
		to.SetValues(from.Values())
		p.messages = append(p.messages, own)
	}
	return p
}

func (p *parcel) free() {
	for _, m := range p.messages {
		m.Release()
	}
	clear(p.messages)
	pool.Put(p.data)
	*p = parcel{messages: p.messages[:0]}
	parcels.Put(p)
}
