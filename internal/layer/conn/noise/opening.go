package noise

// The datagram handshake. The dialer sends a hello, which is the first message of
// XX or, to a peer whose static key it knows, of IK. The listener's welcome is the
// second message; if it cannot read an IK hello it starts XXfallback instead. Except
// in IK, the dialer then sends a finish. Only the dialer repeats itself: the
// listener answers each hello once, so it cannot be used to flood a forged address.

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/flynn/noise"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	firstRetry = 250 * time.Millisecond
	maxRetry   = time.Second
	// A welcome or a finish is cut into pieces: type, id, index, count, bytes.
	pieceHeader = 1 + idSize + 2
	maxPieces   = 3
	// maxAhead is how many sealed packets may overtake the end of the handshake.
	maxAhead = 4
	// maxFailures is how many finishes a listener tries, for each costs key exchanges.
	maxFailures = 16
	// ikOverhead is what IK's first message adds to its payload.
	ikOverhead = 2*keySize + 2*tagSize
)

// An opening is a connection's state until the peer is known to have the keys.
type opening struct {
	// size is that of our hello and of the largest piece, and minHello the least of the peer's.
	size, minHello int
	keys           *keyPairs // nil until a hello is sent or received
	handshake      *handshake
	flight         [][]byte // the datagrams that we sent last
	sentAt         time.Time
	repeated       bool
	retry          time.Duration
	pieces         [maxPieces][]byte
	ahead          []*message.Message // sealed packets that have overtaken the end of the handshake
	cookies        int
	failures       int // at maxFailures, a listener reads no more of the handshake
	// allowance is what a listener may still send: three times what it received.
	allowance int
}

func prologue(dialer uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{'m', 'i', 's', 's', 'i', 'v', 'e', version}, dialer)
}

func (d *datagram) payload(early []byte) []byte {
	t := d.layer.resetToken(d.hop.Conn().Context().Source(), d.localID)
	return d.layer.id.payload(&pb.NoiseExtensions{ResetToken: t[:], ConnectionId: &d.localID, EarlyData: early})
}

func (d *datagram) sendHello() error {
	o, need := d.opening, d.hop.Need()
	var err error
	o.keys, err = newKeyPairs(d.layer.id)
	if err != nil {
		return err
	}
	kind, config := byte(helloXX), noise.Config{Pattern: noise.HandshakeXX, Initiator: true, Prologue: prologue(d.localID)}
	var payload []byte
	if static, known := d.layer.statics.Get(need.Peer); known {
		early, _ := route.EarlyDataKey.Get(need.Options)
		for _, early := range [][]byte{early, nil} {
			if p := d.payload(early); helloHeader+ikOverhead+len(p) <= o.size {
				kind, payload = helloIK, p
				config.Pattern, config.PeerStatic = noise.HandshakeIK, static
				break
			}
		}
	}
	o.handshake = o.keys.begin(config)
	first, err := o.handshake.write(payload)
	if err != nil {
		return err
	}
	packet := make([]byte, o.size)
	packet[0], packet[1] = kind, version
	binary.BigEndian.PutUint64(packet[2:], d.localID)
	binary.BigEndian.PutUint16(packet[helloLength:], uint16(len(first)))
	copy(packet[helloHeader:], first)
	o.retry = firstRetry
	return d.sendFlight(packet)
}

// onCookie repeats the hello with the proof that a busy listener asked for.
func (d *datagram) onCookie(data []byte) error {
	o := d.opening
	if !d.dialing() || d.out.key != nil || len(data) != 1+idSize+tokenSize {
		return d.discard(drop.Malformed)
	}
	copy(o.flight[0][helloCookie:], data[1+idSize:])
	o.cookies++
	if o.cookies > 2 { // leave it to the timer, so that cookies cannot drive us
		return nil
	}
	return d.sendFlight(o.flight...)
}

func (d *datagram) onHello(m *message.Message) error {
	o := d.opening
	o.allowance += amplification * m.Len()
	if o.handshake != nil {
		return d.repeat()
	}
	keys, err := newKeyPairs(d.layer.id)
	if err != nil {
		return err
	}
	o.keys = keys
	h, _ := parseHello(m.Data(), o.minHello) // as owns has
	d.remoteID = h.id
	d.helloToken = d.layer.helloToken(m.Context().Source(), h)
	d.layer.conns.addToken(d.helloToken, d.hop.Conn())

	kind, config := byte(welcomeXX), noise.Config{Pattern: noise.HandshakeXX, Prologue: prologue(h.id)}
	if h.kind == helloIK {
		kind, config.Pattern = welcomeIK, noise.HandshakeIK
	}
	o.handshake = o.keys.begin(config)
	payload, err := o.handshake.read(h.message)
	if err != nil && kind == welcomeIK { // sealed to a static key that we no longer have
		config.Pattern, config.Initiator, config.PeerEphemeral = noise.HandshakeXXfallback, true, h.message[:keySize]
		o.handshake = o.keys.begin(config)
		kind, err = welcomeFallback, nil
	}
	var peer remote
	if err == nil && kind == welcomeIK {
		peer, err = d.identify(payload)
	}
	if err == nil {
		err = d.sendNext(kind)
	}
	if err != nil { // it stays pending, or a flood of such hellos would never count as load
		o.failures = maxFailures
		return d.discard(drop.Forged)
	}
	if kind != welcomeIK {
		return nil
	}
	if early := peer.extensions.GetEarlyData(); early != nil {
		route.EarlyDataKey.Set(d.hop.Conn().Context(), early)
	}
	d.install(peer, 0)
	return d.hop.ReadyEarly()
}

func (d *datagram) onWelcome(data []byte) error {
	o := d.opening
	if !d.dialing() || d.out.key != nil {
		return d.discard(drop.Replayed)
	}
	h := o.handshake
	switch sentIK := o.flight[0][0] == helloIK; {
	case sentIK && data[0] == welcomeFallback:
		h = o.keys.begin(noise.Config{Pattern: noise.HandshakeXXfallback, Prologue: prologue(d.localID)})
	case sentIK != (data[0] == welcomeIK) || data[0] == welcomeFallback:
		return d.discard(drop.Malformed)
	}
	payload, ok := d.assemble(h, data)
	if !ok {
		return nil
	}
	o.handshake = h
	peer, err := d.identify(payload)
	if err != nil {
		return err
	}
	d.remoteID = peer.extensions.GetConnectionId()
	rtt := d.roundTrip()
	if data[0] == welcomeIK {
		o.flight = nil
		d.hop.SetDeadline(time.Time{})
	} else {
		o.retry = min(max(2*rtt, firstRetry/10), maxRetry)
		if err := d.sendNext(finish); err != nil {
			return err
		}
	}
	d.install(peer, rtt)
	return d.ready()
}

func (d *datagram) onFinish(data []byte) error {
	o := d.opening
	if d.dialing() || o.handshake == nil || d.out.key != nil {
		return d.discard(drop.Replayed)
	}
	if o.failures >= maxFailures {
		return d.discard(drop.Handshake)
	}
	payload, ok := d.assemble(o.handshake, data)
	if !ok {
		return nil
	}
	peer, err := d.identify(payload)
	if err != nil {
		return err
	}
	d.install(peer, d.roundTrip())
	return d.ready()
}

// ready opens the layers above, and hands them the packets that came early.
func (d *datagram) ready() error {
	ahead := d.opening.ahead
	d.opening.ahead = nil
	if !d.dialing() {
		d.confirm()
	}
	err := d.hop.Ready()
	for _, m := range ahead {
		if err == nil {
			m.Context().SetSource(d.hop.Conn().Remote())
			err = d.Up(m)
		}
	}
	return err
}

// assemble adds a piece, and reads the message once it is whole.
func (d *datagram) assemble(h *handshake, data []byte) (payload []byte, ok bool) {
	pieces := &d.opening.pieces
	index, count := int(data[pieceHeader-2]), int(data[pieceHeader-1])
	if index >= count || count > maxPieces || len(data) > minDatagram {
		d.hop.Drop(drop.Malformed)
		return nil, false
	}
	pieces[index] = bytes.Clone(data[pieceHeader:])
	if slices.ContainsFunc(pieces[:count], func(piece []byte) bool { return piece == nil }) {
		return nil, false
	}
	payload, err := h.read(slices.Concat(pieces[:count]...))
	if err != nil {
		d.opening.failures++
		d.hop.Drop(drop.Forged)
	}
	return payload, err == nil
}

func (d *datagram) identify(payload []byte) (remote, error) {
	peer, err := verify(payload, d.opening.handshake.state.PeerStatic())
	if err != nil {
		return peer, err
	}
	if len(peer.extensions.GetResetToken()) != tokenSize {
		return peer, fmt.Errorf("%w: no reset token", route.ErrMalformed)
	}
	return peer, d.hop.Authenticated(peer.id)
}

// install takes the keys of a complete handshake.
func (d *datagram) install(peer remote, rtt time.Duration) {
	h := d.opening.handshake
	d.out = sender{key: newKey(h.send.UnsafeKey(), peer.aes()), rekeyAt: d.hop.Now().Add(rekeyAfter)}
	d.in.current.key = newKey(h.receive.UnsafeKey(), peer.aes())
	d.resetToken = token(peer.extensions.GetResetToken())
	d.layer.conns.addToken(d.resetToken, d.hop.Conn())
	security := peer.security(h, wire.Multiselect)
	security.RTT = rtt
	peer.describe(d.hop.Conn(), security)
	if d.dialing() {
		d.rememberPeer()
	}
}

func (d *datagram) rememberPeer() {
	d.layer.statics.Add(d.hop.Context().Peer(), d.opening.handshake.state.PeerStatic())
}

// confirm drops the opening, now that the peer has shown that it has the keys.
func (d *datagram) confirm() {
	d.rememberPeer()
	d.opening = nil
	d.hop.SetDeadline(time.Time{})
	d.hop.Wake()
}

func (d *datagram) roundTrip() time.Duration {
	if d.opening.repeated {
		return 0
	}
	return d.hop.Now().Sub(d.opening.sentAt)
}

// sendNext sends our next handshake message.
func (d *datagram) sendNext(kind byte) error {
	whole, err := d.opening.handshake.write(d.payload(nil))
	if err != nil {
		return err
	}
	var flight [][]byte
	pieceSize := d.opening.size - pieceHeader
	count := (len(whole) + pieceSize - 1) / pieceSize
	for piece := range slices.Chunk(whole, pieceSize) {
		header := binary.BigEndian.AppendUint64([]byte{kind}, d.remoteID)
		flight = append(flight, append(append(header, byte(len(flight)), byte(count)), piece...))
	}
	return d.sendFlight(flight...)
}

// sendFlight sends datagrams, and keeps them to repeat.
func (d *datagram) sendFlight(flight ...[]byte) error {
	o := d.opening
	o.flight = flight
	o.sentAt = d.hop.Now()
	err := d.repeat()
	o.repeated = false
	return err
}

func (d *datagram) repeat() error {
	o := d.opening
	o.repeated = true
	for _, packet := range o.flight {
		if err := d.emit(message.New(packet)); err != nil {
			return err
		}
	}
	if d.dialing() {
		d.hop.SetDeadline(d.hop.Now().Add(o.retry))
	}
	return nil
}

func (d *datagram) Tick() {
	d.opening.retry = min(d.opening.retry*3/2, maxRetry)
	if err := d.repeat(); err != nil {
		d.hop.Fail(err)
	}
}
