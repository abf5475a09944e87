package graph

// A few changed records are sent whole, which is quickest. Many are offered by tag
// and version, and each is then asked of one neighbour alone. What waits for a link is
// only a set of tags, so it is bounded, and always yields the latest record.

import (
	"maps"
	"time"

	"github.com/missive/missive/mesh/internal/wire"
)

const (
	maxSentWhole = 8
	maxBatch     = 256 << 10 // bytes of records in a frame
	// requestTimeout is how long a neighbour has to give a record before another is asked.
	requestTimeout = 2 * time.Second
)

// An Exchange is what waits to be sent to one neighbour.
type Exchange struct {
	Tag         Tag
	Incarnation uint64

	offer, give, want tags
	digest            bool
}

type tags map[Tag]struct{}

func (s *tags) add(tag Tag) {
	if *s == nil {
		*s = tags{}
	}
	if len(*s) < MaxRecords {
		(*s)[tag] = struct{}{}
	}
}

type request struct {
	version uint64
	at      time.Time
}

// Repair has the neighbour offer all its members, if they differ from ours.
func (x *Exchange) Repair() { x.digest = true }

// Pending reports whether there is something to send.
func (x *Exchange) Pending() bool { return x.digest || len(x.offer)+len(x.give)+len(x.want) > 0 }

// IsNewer records that a neighbour has a version of a record, and reports whether
// that is later than ours.
func (t *Table) IsNewer(x *Exchange, tag Tag, version uint64) bool {
	e := t.entries[tag]
	if e != nil && e.unconfirmed && e.Version == version {
		e.confirm()
		t.Changed = true
	}
	if e == nil || e.Version <= version {
		delete(x.offer, tag)
	} else if !e.member {
		// No survey will offer it. Its author may have restarted with a slow clock, and
		// must see it to supersede it.
		x.give.add(tag)
	}
	return e == nil || e.Version < version
}

// Receive handles a neighbour's offers, wants and digest. Its records go to Put.
func (t *Table) Receive(now time.Time, x *Exchange, received *wire.Topology) {
	for offers := received.GetOffers(); len(offers) >= 2; offers = offers[2:] {
		tag, version := offers[0], offers[1]
		if !t.IsNewer(x, tag, version) {
			continue
		}
		if asked := t.asked[tag]; asked.version < version || now.Sub(asked.at) >= requestTimeout {
			x.want.add(tag)
			if len(t.asked) < MaxRecords {
				t.asked[tag] = request{version, now}
			}
		}
	}
	for _, tag := range received.GetWants() {
		x.give.add(tag)
	}
	if received.Digest != nil && received.GetDigest() != t.digest {
		for _, e := range t.members {
			x.offer.add(e.Tag)
		}
	}
}

func (t *Table) expireRequests(now time.Time) {
	maps.DeleteFunc(t.asked, func(_ Tag, r request) bool { return now.Sub(r.at) >= requestTimeout })
}

// TakePending removes and returns what is pending for a neighbour, or as much as fits in a frame.
func (t *Table) TakePending(x *Exchange) *wire.Topology {
	out := new(wire.Topology)
	if x.digest {
		out.Digest = new(t.digest)
	}
	for tag := range x.want {
		out.Wants = append(out.Wants, tag)
	}
	for tag := range x.offer {
		if len(x.offer) <= maxSentWhole {
			x.give.add(tag)
		} else if e := t.entries[tag]; e != nil {
			out.Offers = append(out.Offers, tag, e.Version)
		}
	}
	x.digest, x.want, x.offer = false, nil, nil
	size := 0
	for tag := range x.give {
		if size >= maxBatch {
			return out
		}
		if e := t.entries[tag]; e != nil {
			out.Records = append(out.Records, e.signed)
			size += len(e.signed.GetBody()) + len(e.signed.GetSignature()) + len(e.signed.ProtoReflect().GetUnknown())
		}
		delete(x.give, tag)
	}
	x.give = nil
	return out
}
