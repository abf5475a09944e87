package noise

// A sealed packet is type, the receiver's id, a counter, and ciphertext. The counter
// is the nonce, and its high bits count how often the key has been changed.

import (
	"crypto/hmac"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// A key seals at most 2^epochBits packets, within AES-GCM's limit (RFC 9001,
	// 6.6), and while the peer is heard for at most rekeyAfter.
	epochBits  = 22
	rekeyAfter = 2 * time.Minute
	// amplification bounds what an unproven address is sent (RFC 9000, 8).
	amplification = 3
)

// ErrReset means that the peer answered with proof that it has lost the connection.
var ErrReset = fmt.Errorf("%w: it has restarted, or forgotten the connection", route.ErrPeerClosed)

func resetCause(reason []byte) error {
	if len(reason) > 0 && reason[0] == overLimit {
		return fault.ErrOverLimit
	}
	return ErrReset
}

type datagram struct {
	layer                  *datagramLayer
	hop                    *route.Hop
	localID, remoteID      uint64
	helloToken, resetToken token
	opening                *opening // nil once confirmed
	out                    sender
	in                     receiver
}

func (l *datagramLayer) Open(h *route.Hop) (route.Stage, error) {
	if h.MTU() < minDatagram {
		return nil, fmt.Errorf("the transport's MTU is %d, and must be at least %d", h.MTU(), minDatagram)
	}
	keys, err := newKeyPairs(l.id)
	if err != nil {
		return nil, err
	}
	d := &datagram{layer: l, hop: h, localID: l.register(h.Conn()), opening: &opening{keys: keys}}
	NoncesKey.Set(h.Context(), d)
	if d.dialing() {
		if err := d.sendHello(); err != nil {
			d.Close(err)
			return nil, err
		}
	}
	return d, nil
}

func (d *datagram) dialing() bool { return d.hop.Conn().Outbound() }

func (d *datagram) discard(reason string) error {
	d.hop.Drop(reason)
	return nil
}

func (d *datagram) Up(m *message.Message) error {
	data := m.Data()
	switch {
	case short(data):
		return d.discard(drop.Malformed)
	case data[0] == sealed:
		return d.takeSealed(m)
	case data[0] == reset && d.out.key != nil && hmac.Equal(data[1:1+tokenSize], d.resetToken[:]):
		return resetCause(data[1+tokenSize:])
	case d.opening == nil:
		return d.discard(drop.Replayed)
	}
	switch data[0] {
	case helloXX, helloIK:
		return d.takeHello(m)
	case cookieReply:
		return d.takeCookie(data)
	case refusal:
		return d.takeRefusal(data)
	case welcomeXX, welcomeIK, welcomeFallback:
		return d.takeWelcome(data)
	case finish:
		return d.takeFinish(data)
	}
	return d.discard(drop.Malformed)
}

func (d *datagram) takeSealed(m *message.Message) error {
	data := m.Data()
	if len(data) < sealedFixed+tagSize {
		return d.discard(drop.Malformed)
	}
	if d.out.key == nil {
		if len(d.opening.ahead) == maxAhead || len(data) > minDatagram {
			return d.discard(drop.Handshake)
		}
		d.opening.ahead = append(d.opening.ahead, m.Clone())
		return nil
	}
	plaintext, reason := d.in.open(data)
	if reason != "" {
		d.hop.Drop(reason)
		return d.in.checkIntegrity()
	}
	if d.opening != nil {
		d.confirm()
		if !d.dialing() { // IK
			if err := d.hop.Ready(); err != nil {
				return err
			}
		}
	}
	m.SetData(plaintext)
	return d.hop.Up(m)
}

func (d *datagram) Down(m *message.Message) error {
	key, counter := d.out.next(d.hop.Now(), d.in.epoch)
	packet := append(d.hop.Buffer(sealedFixed+m.Len()+tagSize), sealed)
	packet = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(packet, d.remoteID), counter)
	packet = m.AppendTo(packet)
	m.SetData(packet[:len(packet)+tagSize])
	if !d.allows(m) {
		return nil
	}
	return d.hop.DownUnfinished(m, key)
}

// Skip implements Nonces.
func (d *datagram) Skip() { d.out.next(d.hop.Now(), d.in.epoch) }

// Finish seals a packet that has its header, its plaintext, and room for the tag.
func (k *key) Finish(packet []byte) {
	header := packet[:sealedFixed]
	k.seal(packet[sealedFixed:sealedFixed], binary.BigEndian.Uint64(header[1+idSize:]), packet[sealedFixed:len(packet)-tagSize], header)
}

func (d *datagram) emit(m *message.Message) error {
	if !d.allows(m) {
		return nil
	}
	return d.hop.Down(m)
}

// allows counts m against what an unproven address may be sent.
func (d *datagram) allows(m *message.Message) bool {
	if o := d.opening; o != nil && !d.dialing() {
		if m.Len() > o.allowance {
			d.hop.Drop(drop.Unproven)
			return false
		}
		o.allowance -= m.Len()
	}
	return true
}

func (d *datagram) Room(need message.Props) bool {
	// One packet may be in the making above, besides the one that is asked about.
	return (d.opening == nil || d.dialing() || d.opening.allowance >= 2*minDatagram) && d.hop.Room(need)
}

func (d *datagram) Close(cause error) {
	if errors.Is(cause, route.ErrLimit) && !errors.Is(cause, route.ErrPeerClosed) {
		d.layer.limited.Add(d.localID, struct{}{})
	}
	d.layer.unregister(d.hop.Conn(), d.localID, d.helloToken, d.resetToken)
}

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
		s.epoch, s.awaited = s.epoch+1, peerEpoch+1
		s.key, s.counter, s.rekeyAt = s.key.next(), s.epoch<<epochBits, now.Add(rekeyAfter)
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
	if !k.seen.admit(counter % (1 << epochBits)) {
		return nil, drop.Replayed
	}
	if ahead != 0 && ahead <= maxSkip {
		r.previous, r.coming = nil, nil
		if ahead == 1 {
			r.previous = new(r.current)
		}
		r.current, r.epoch = *k, r.epoch+ahead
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

// admit records n, and reports whether it is new and recent enough to tell.
func (w *window) admit(n uint64) bool {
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
