package route

// A socket has one reader for all its peers, so that reader must do nothing slow. It passes a
// connection's datagrams up itself only if that is quick, and it has nothing else to do. Otherwise
// it copies them to their source's mailbox, which a worker empties. While a source has a
// mailbox, all its datagrams go there, so they stay in order.

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	pool "github.com/libp2p/go-buffer-pool"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/message"
)

const (
	// Mailboxes hold maxMail bytes in all, and each at most a quarter of what is still free.
	maxMail      = 32 << 20
	datagramCost = 256
	// A batch of crowdedBatch datagrams shows that the reader is behind.
	crowdedBatch = 8
	// A connection that holds more than quickMemory may be about to copy a large message.
	quickMemory = 1 << 20
)

// receiveDatagrams is Receive for a transport that may lose what it carries.
func (p *Port) receiveDatagrams(batch []*message.Message) {
	crowded := len(batch) >= crowdedBatch && p.router.hasCores
	for len(batch) > 0 {
		n := countAlike(batch)
		if crowded && n < len(batch) || !p.isQuick(batch[0].Context()) {
			p.post(nil, batch[:n])
		} else {
			p.receiveIfQuick(batch[:n])
		}
		batch = batch[n:]
	}
}

// countAlike returns how many datagrams, from the first on, have the same two addresses.
func countAlike(batch []*message.Message) int {
	source, destination := batch[0].Context().Source(), batch[0].Context().Destination()
	for i, m := range batch[1:] {
		if ctx := m.Context(); !netaddr.Identical(ctx.Source(), source) || !netaddr.Identical(ctx.Destination(), destination) {
			return i + 1
		}
	}
	return len(batch)
}

// isQuick reports whether the reader may sort a datagram that has arrived: only the Sorter will
// see it, and none from its source is waiting.
func (p *Port) isQuick(arrival *message.Context) bool {
	r := p.router
	return r.quickLayers && r.sorter != nil && (p.sorted || p.ready == nil) && len(p.transport.connsFor(arrival)) == 0 && !r.mail.has(p, arrival.Source())
}

func (p *Port) receiveIfQuick(batch []*message.Message) {
	posted := false
	sortBatch(batch, func(m *message.Message) *Conn { return p.router.sorter.Sort(p, m) }, func(c *Conn, own []*message.Message) {
		posted = posted || !c.tryReceive(own)
		if posted {
			p.post(c, own)
		}
	})
}

// tryReceive is receive, unless that may be slow.
func (c *Conn) tryReceive(batch []*message.Message) bool {
	if !c.established.Load() || c.memory.Used() > quickMemory {
		return false
	}
	locked := c.tryLock()
	if locked {
		c.deliverAll(batch)
		c.Unlock()
	}
	return locked
}

// postOffice is a router's mailboxes.
type postOffice struct {
	seed    maphash.Seed
	open    atomic.Int32 // len(boxes)
	workers sync.WaitGroup

	mu    sync.Mutex
	boxes map[mailKey]*mailbox
	size  int
}

// Sources whose hashes are equal share a mailbox.
type mailKey struct {
	port   *Port
	source uint64
}

type mailbox struct {
	key     mailKey
	parcels queue.Ring[*parcel]
	size    int
}

// A parcel is copies of datagrams.
type parcel struct {
	conn     *Conn // that they are for; nil if they have yet to be sorted
	messages []*message.Message
	data     []byte
	size     int
}

var (
	mailboxes = sync.Pool{New: func() any { return new(mailbox) }}
	parcels   = sync.Pool{New: func() any { return new(parcel) }}
)

func (o *postOffice) keyOf(p *Port, source ma.Multiaddr) mailKey {
	key := mailKey{port: p}
	for i := range source {
		key.source = 31*key.source + maphash.Bytes(o.seed, source[i].RawValue())
	}
	return key
}

func (o *postOffice) has(p *Port, source ma.Multiaddr) bool {
	if o.open.Load() == 0 {
		return false
	}
	key := o.keyOf(p, source)
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.boxes[key] != nil
}

// post leaves datagrams from one source to a worker. C is their connection, or nil.
func (p *Port) post(c *Conn, batch []*message.Message) {
	o := &p.router.mail
	key, mail := o.keyOf(p, batch[0].Context().Source()), newParcel(c, batch)
	box, fits := o.add(key, mail)
	if !fits {
		p.router.dropMany(drop.ReceiverFull, len(batch))
		mail.free()
	} else if box != nil {
		p.router.workers.Go(box)
	}
}

// add returns the mailbox if it is new, and needs a worker.
func (o *postOffice) add(key mailKey, mail *parcel) (opened *mailbox, fits bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	box, size := o.boxes[key], mail.size
	if box != nil {
		size += box.size
	}
	if size > (maxMail-o.size)/4 {
		return nil, false
	}
	if box == nil {
		box = mailboxes.Get().(*mailbox)
		box.key = key
		o.boxes[key] = box
		o.open.Add(1)
		o.workers.Add(1)
		opened = box
	}
	box.parcels.Push(mail)
	box.size = size
	o.size += mail.size
	return opened, true
}

// next follows the delivery of so many bytes. If the mailbox is empty, it is closed, and next returns nil.
func (o *postOffice) next(box *mailbox, delivered int) *parcel {
	o.mu.Lock()
	defer o.mu.Unlock()
	box.size -= delivered
	o.size -= delivered
	if box.parcels.Len() > 0 {
		return box.parcels.Pop()
	}
	delete(o.boxes, box.key)
	o.open.Add(-1)
	box.key = mailKey{}
	mailboxes.Put(box)
	return nil
}

// Run empties the mailbox.
func (box *mailbox) Run() {
	p := box.key.port
	o := &p.router.mail
	defer o.workers.Done()
	for mail := o.next(box, 0); mail != nil; {
		if mail.conn != nil {
			mail.conn.receive(mail.messages)
		} else {
			sortBatch(mail.messages, p.find, (*Conn).receive)
		}
		size := mail.size
		mail.free()
		mail = o.next(box, size)
	}
}

func newParcel(c *Conn, batch []*message.Message) *parcel {
	size := 0
	for _, m := range batch {
		size += m.Len()
	}
	mail := parcels.Get().(*parcel)
	mail.conn = c
	mail.data = pool.Get(size)[:0]
	mail.size = cap(mail.data) + len(batch)*datagramCost
	for _, m := range batch {
		start := len(mail.data)
		mail.data = m.AppendTo(mail.data)
		own := message.New(mail.data[start:len(mail.data):len(mail.data)])
		from, to := m.Context(), own.Context()
		to.Inherit(from.Parent())
		to.SetSource(from.Source())
		to.SetDestination(from.Destination())
		to.SetValues(from.Values())
		mail.messages = append(mail.messages, own)
	}
	return mail
}

func (mail *parcel) free() {
	for _, m := range mail.messages {
		m.Release()
	}
	clear(mail.messages)
	pool.Put(mail.data)
	*mail = parcel{messages: mail.messages[:0]}
	parcels.Put(mail)
}
