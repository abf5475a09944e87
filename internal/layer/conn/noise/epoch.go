package noise

// The keys of a datagram connection. A packet's counter is its nonce, and the counter's high bits
// are its epoch: how often the key has been changed.

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/route"
)

// A key seals at most 2^epochBits packets, within AES-GCM's limit (RFC 9001, 6.6). While the
// peer's packets arrive, it is also changed after rekeyAfter.
const (
	epochBits  = 22
	rekeyAfter = 2 * time.Minute
)

type sender struct {
	key     *key
	counter uint64 // the next
	epoch   uint64
	rekeyAt time.Time
	// Time changes the key only once the peer's epoch has reached awaited, so that no
	// outage leaves it more than maxSkip keys behind.
	awaited uint64
}

func (s *sender) next(now time.Time, peerEpoch uint64) (*key, uint64) {
	if s.counter>>epochBits != s.epoch || now.After(s.rekeyAt) && peerEpoch >= s.awaited {
		s.epoch++
		s.key = s.key.next()
		s.counter = s.epoch << epochBits
		s.awaited = peerEpoch + 1
		s.rekeyAt = now.Add(rekeyAfter)
	}
	s.counter++
	return s.key, s.counter - 1
}

// A receiver opens packets under the current key, the one before, and the next few.
type receiver struct {
	epoch    uint64
	current  epochKey
	previous *epochKey
	coming   []*key
	forged   uint64 // packets that failed authentication, under any key
}

// maxSkip is how many keys may go by without a packet arriving.
const maxSkip = 4

type epochKey struct {
	key  *key
	seen window
}

// open decrypts a packet in place, or returns the reason for dropping it.
func (r *receiver) open(packet []byte) (plaintext []byte, reason string) {
	counter := binary.BigEndian.Uint64(packet[1+idSize:])
	k, ahead := &r.current, counter>>epochBits-r.epoch
	switch {
	case ahead == 0:
	case ahead <= maxSkip:
		for uint64(len(r.coming)) < ahead {
			r.coming = append(r.coming, r.newest().next())
		}
		k = &epochKey{key: r.coming[ahead-1]}
	case ahead+1 == 0 && r.previous != nil:
		k = r.previous
	default:
		return nil, drop.Forged
	}
	plaintext, err := k.key.open(counter, packet[sealedFixed:], packet[:sealedFixed])
	if err != nil {
		r.forged++
		return nil, drop.Forged
	}
	if !k.seen.add(counter % (1 << epochBits)) {
		return nil, drop.Replayed
	}
	if ahead != 0 && ahead <= maxSkip {
		r.previous, r.coming = nil, nil
		if ahead == 1 {
			r.previous = new(r.current)
		}
		r.current = *k
		r.epoch += ahead
	}
	return plaintext, ""
}

// checkIntegrity fails once so many packets have been tried that one might pass by chance.
func (r *receiver) checkIntegrity() error {
	if limit := r.current.key.maxForged(); r.forged > limit {
		return fmt.Errorf("%w: more than %d packets failed authentication", route.ErrLimit, limit)
	}
	return nil
}

func (r *receiver) newest() *key {
	if len(r.coming) == 0 {
		return r.current.key
	}
	return r.coming[len(r.coming)-1]
}

// A window remembers which of the latest counters have been seen (RFC 6479).
type window struct {
	top   uint64 // the word of the highest
	words [32]uint64
}

// add records n, and reports whether it is new and recent enough to tell.
func (w *window) add(n uint64) bool {
	const size = uint64(len(w.words))
	word, bit := n/64, uint64(1)<<(n%64)
	if word+size <= w.top {
		return false
	}
	for i := w.top; i < min(word, w.top+size); i++ {
		w.words[(i+1)%size] = 0
	}
	w.top = max(w.top, word)
	fresh := w.words[word%size]&bit == 0
	w.words[word%size] |= bit
	return fresh
}
