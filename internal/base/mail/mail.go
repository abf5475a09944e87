// Package mail hands datagrams from a socket's reader to workers. Those from one source are
// delivered in order, one batch at a time, and no source waits for another.
package mail

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/work"
	"github.com/missive/missive/message"
)

// Mail from established peers and mail from strangers each have a limit, in bytes. A mailbox takes
// more only while it holds under a quarter of what is still free, so a few cannot fill it.
const maxEstablished, maxStrangers = 32 << 20, 16 << 20

// boxCost is added to the first parcel of a mailbox, for the goroutine that it may take.
const boxCost = 4 << 10

// An Office is the mailboxes of a router. P tells its sockets apart. It is safe for concurrent use.
type Office[P comparable] struct {
	workers *work.Pool
	deliver func(P, []*message.Message)
	seed    maphash.Seed
	open    atomic.Int32 // len(boxes)
	running sync.WaitGroup
	spare   sync.Pool // of *box[P]

	mu                     sync.Mutex
	boxes                  map[key[P]]*box[P]
	established, strangers int // bytes that are free
}

// Sources whose hashes are equal share a mailbox.
type key[P comparable] struct {
	port   P
	source uint64
}

// A box exists only while a worker is emptying it.
type box[P comparable] struct {
	office  *Office[P]
	key     key[P]
	parcels queue.Ring[*parcel]
	size    int
}

// NewOffice returns an office whose workers lend what is posted to deliver.
func NewOffice[P comparable](workers *work.Pool, deliver func(P, []*message.Message)) *Office[P] {
	return &Office[P]{
		workers: workers, deliver: deliver, seed: maphash.MakeSeed(),
		boxes: map[key[P]]*box[P]{}, established: maxEstablished, strangers: maxStrangers,
	}
}

func (o *Office[P]) keyOf(port P, source ma.Multiaddr) key[P] {
	k := key[P]{port: port}
	for i := range source {
		k.source = 31*k.source + maphash.Bytes(o.seed, source[i].RawValue())
	}
	return k
}

// Open returns how many sources have something that is yet to be delivered.
func (o *Office[P]) Open() int { return int(o.open.Load()) }

// Has reports whether anything from source has yet to be delivered.
func (o *Office[P]) Has(port P, source ma.Multiaddr) bool {
	if o.open.Load() == 0 {
		return false
	}
	k := o.keyOf(port, source)
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.boxes[k] != nil
}

// Post copies datagrams that have one source, and reports false if there is no room for them.
func (o *Office[P]) Post(port P, batch []*message.Message, established bool) bool {
	k, p := o.keyOf(port, batch[0].Context().Source()), newParcel(batch)
	p.room = &o.strangers
	if established {
		p.room = &o.established
	}
	opened, fits := o.add(k, p)
	if !fits {
		p.free()
	} else if opened != nil {
		o.workers.Go(opened)
	}
	return fits
}

// add returns the mailbox if it is new, and needs a worker.
func (o *Office[P]) add(k key[P], p *parcel) (opened *box[P], fits bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	b, held := o.boxes[k], 0
	if b == nil {
		p.size += boxCost
	} else {
		held = b.size
	}
	if held+p.size > *p.room/4 {
		return nil, false
	}
	if b == nil {
		b = o.openBox(k)
		opened = b
	}
	b.parcels.Push(p)
	b.size += p.size
	*p.room -= p.size
	return opened, true
}

func (o *Office[P]) openBox(k key[P]) *box[P] {
	b, ok := o.spare.Get().(*box[P])
	if !ok {
		b = &box[P]{office: o}
	}
	b.key = k
	o.boxes[k] = b
	o.open.Add(1)
	o.running.Add(1)
	return b
}

// Run empties the box.
func (b *box[P]) Run() {
	o, port := b.office, b.key.port
	defer o.running.Done()
	for p := b.next(nil); p != nil; {
		o.deliver(port, p.messages)
		delivered := p
		p = b.next(delivered)
		delivered.free()
	}
}

// next returns the parcel after delivered, which is nil at first. If there is none, it closes the box.
func (b *box[P]) next(delivered *parcel) *parcel {
	o := b.office
	o.mu.Lock()
	defer o.mu.Unlock()
	if delivered != nil {
		b.size -= delivered.size
		*delivered.room += delivered.size
	}
	if b.parcels.Len() > 0 {
		return b.parcels.Pop()
	}
	delete(o.boxes, b.key)
	o.open.Add(-1)
	o.spare.Put(b)
	return nil
}

// Wait returns once all is delivered. Nothing may be posted meanwhile.
func (o *Office[P]) Wait() { o.running.Wait() }
