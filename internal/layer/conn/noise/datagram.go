package noise

// A sealed packet is type, the receiver's id, a counter, and ciphertext.

import (
	"crypto/hmac"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	// amplification bounds what an unproven address is sent (RFC 9000, 8).
	amplification = 3
	knownPeers    = 4096
	maxLimited    = 4096
)

// Datagram returns the layer that secures datagrams.
func Datagram(id *Identity) route.Layer {
	l := &datagramLayer{id: id, conns: connTable{byID: map[uint64]*route.Conn{}, byToken: map[token]*route.Conn{}}}
	l.statics, _ = lru.New[peer.ID, []byte](knownPeers) // fails only for a size below 1
	l.limited, _ = lru.New[uint64, struct{}](maxLimited)
	rand.Read(l.cookieKey[:])
	return l
}

type datagramLayer struct {
	id        *Identity
	cookieKey [32]byte
	statics   *lru.Cache[peer.ID, []byte]  // the static keys of peers that we have met
	limited   *lru.Cache[uint64, struct{}] // the latest ids that we closed for a limit
	conns     connTable
}

func (*datagramLayer) Spec() route.Spec {
	return route.Spec{Name: "noise", Provides: message.Encrypted, Cost: 10, Depth: route.DepthSecurity, Overhead: sealedFixed + tagSize, Handshake: true}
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
	size, least := helloSizes(h)
	if h.MTU() < least {
		return nil, fmt.Errorf("the transport's MTU is %d, and must be at least %d", h.MTU(), least)
	}
	d := &datagram{layer: l, hop: h, localID: l.conns.add(h.Conn()), opening: &opening{size: size, minHello: least}}
	h.Claim(true)
	SealerKey.Set(h.Context(), d)
	if d.dialing() {
		if err := d.sendHello(); err != nil {
			d.Close(err)
			return nil, err
		}
	}
	return d, nil
}

// helloSizes returns the size of our hello, and the least that we take from the peer. A hello
// leaves room for the layers of route.Need.With. For any other below, peers expect its full size.
func helloSizes(h *route.Hop) (ours, least int) {
	if len(h.Need().With) == 0 {
		return minDatagram, minDatagram
	}
	overhead := max(h.Conn().Context().MTU()-h.MTU(), 0)
	return min(max(minDatagram-overhead, minWrapped), h.MTU()), minWrapped
}

func (d *datagram) dialing() bool { return d.hop.Conn().Outbound() }

func (d *datagram) discard(reason string) error {
	d.hop.Drop(reason)
	return nil
}

func (d *datagram) Up(m *message.Message) error {
	data, ours := m.Data(), d.owns(m)
	d.hop.Claim(ours)
	switch {
	case !ours:
		return d.answerForeign(data)
	case data[0] == sealed:
		return d.onSealed(m)
	case data[0] == reset:
		return resetCause(data[1+tokenSize:])
	case d.opening == nil:
		return d.discard(drop.Replayed)
	}
	switch data[0] {
	case helloXX, helloIK:
		return d.onHello(m)
	case cookieReply:
		return d.onCookie(data)
	case refusal:
		return d.onRefusal(data)
	case welcomeXX, welcomeIK, welcomeFallback:
		return d.onWelcome(data)
	case finish:
		return d.onFinish(data)
	}
	return d.discard(drop.Malformed)
}

// owns reports whether m is for this connection. The Sorter has seen to that, unless another
// layer lies below.
func (d *datagram) owns(m *message.Message) bool {
	data := m.Data()
	if short(data) {
		return false
	}
	switch data[0] {
	case reset:
		return d.out.key != nil && hmac.Equal(data[1:1+tokenSize], d.resetToken[:])
	case helloXX, helloIK:
		if d.awaitsHello() {
			_, ok := parseHello(data, d.opening.minHello)
			return ok
		}
		h, ok := parseHello(data, minWrapped)
		return ok && !d.dialing() && d.layer.helloToken(m.Context().Source(), h) == d.helloToken
	}
	return receiverID(data) == d.localID
}

func (d *datagram) awaitsHello() bool {
	return !d.dialing() && d.opening != nil && d.opening.handshake == nil
}

// answerForeign sends the reset that the Sorter would have, if the connection was opened for a
// packet of one that has ended.
func (d *datagram) answerForeign(data []byte) error {
	if !d.awaitsHello() {
		return nil
	}
	if answer := d.layer.resetFor(d.hop.Conn().Context().Source(), data); answer != nil {
		return d.hop.Down(message.New(answer))
	}
	return nil
}

func (d *datagram) onSealed(m *message.Message) error {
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
	if !inPlace(m, packet) {
		m.AppendTo(packet)
	}
	m.SetData(packet[:sealedFixed+m.Len()+tagSize])
	allowed := d.spend(m)
	if !allowed {
		return nil
	}
	return d.hop.DownUnfinished(m, key)
}

// inPlace reports whether m lies right after header already.
func inPlace(m *message.Message, header []byte) bool {
	body := m.Body()
	return len(body) > 0 && len(body) == m.Len() && &body[0] == &header[:len(header)+1][len(header)]
}

// Buffer implements Sealer.
func (d *datagram) Buffer(above *route.Hop, n int) []byte {
	if above.Context().Parent() != d.hop.Context() {
		return nil
	}
	return d.hop.Buffer(sealedFixed + n + tagSize)[sealedFixed:sealedFixed]
}

// SkipNonce implements Sealer.
func (d *datagram) SkipNonce() { d.out.next(d.hop.Now(), d.in.epoch) }

// Finish seals a packet that has its header, its plaintext, and room for the tag.
func (k *key) Finish(packet []byte) {
	header := packet[:sealedFixed]
	k.seal(packet[sealedFixed:sealedFixed], binary.BigEndian.Uint64(header[1+idSize:]), packet[sealedFixed:len(packet)-tagSize], header)
}

func (d *datagram) emit(m *message.Message) error {
	allowed := d.spend(m)
	if !allowed {
		return nil
	}
	return d.hop.Down(m)
}

// spend counts m against what an unproven address may be sent, and reports whether it may go.
func (d *datagram) spend(m *message.Message) bool {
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
	return (d.opening == nil || d.dialing() || d.opening.allowance >= 2*d.opening.size) && d.hop.Room(need)
}

func (d *datagram) Close(cause error) {
	if errors.Is(cause, route.ErrLimit) && !errors.Is(cause, route.ErrPeerClosed) {
		d.layer.limited.Add(d.localID, struct{}{})
	}
	d.layer.conns.remove(d.hop.Conn(), d.localID, d.helloToken, d.resetToken)
}
