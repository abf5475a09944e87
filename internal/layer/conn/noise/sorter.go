package noise

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// The first byte of a datagram. All are below 0x40, where QUIC's begin.
const (
	helloXX = iota + 1
	helloIK
	cookieReply
	welcomeXX
	welcomeIK
	welcomeFallback
	finish
	sealed
	reset
	refusal
)

const (
	version   = 1
	idSize    = 8
	tokenSize = 16
	// A hello is type, version, the dialer's id, cookie, length, message and padding.
	helloCookie = 2 + idSize
	helloLength = helloCookie + tokenSize
	helloHeader = helloLength + 2
	// minDatagram is what every path must carry, and the size of a hello.
	minDatagram = 1200
	// A cookie is good for this long, and at most twice it.
	cookieLife  = 30 * time.Second
	knownPeers  = 4096
	maxLimited  = 4096
	sealedFixed = 1 + idSize + 8 // type, id, counter
)

type token = [tokenSize]byte

// Datagram returns the layer that secures datagrams.
func Datagram(id *Identity) route.Layer {
	l := &datagramLayer{id: id, byID: map[uint64]*route.Conn{}, byToken: map[token]*route.Conn{}}
	l.statics, _ = lru.New[peer.ID, []byte](knownPeers) // fails only for a size below 1
	l.limited, _ = lru.New[uint64, struct{}](maxLimited)
	rand.Read(l.cookieKey[:])
	return l
}

type datagramLayer struct {
	id        *Identity
	cookieKey [32]byte
	statics   *lru.Cache[peer.ID, []byte]
	limited   *lru.Cache[uint64, struct{}] // the latest ids that we closed for a limit

	mu      sync.RWMutex
	byID    map[uint64]*route.Conn
	byToken map[token]*route.Conn // by the peer's reset token, and by the hello that was accepted
}

func (*datagramLayer) Spec() route.Spec {
	return route.Spec{Name: "noise", Provides: message.Encrypted, Cost: 10, Depth: route.DepthSecurity, Overhead: sealedFixed + tagSize, Handshake: true}
}

// short reports whether a datagram is less than a piece of one byte, a reset without its token,
// or a refusal without its reason.
func short(data []byte) bool {
	if len(data) > 0 && data[0] == refusal {
		return len(data) < refusalFixed
	}
	return len(data) < 1+tokenSize && (len(data) <= pieceHeader || data[0] == reset)
}

// Sort finds a datagram's connection by its id, and answers those that have none.
func (l *datagramLayer) Sort(p *route.Port, m *message.Message) *route.Conn {
	data := m.Data()
	if short(data) || data[0] < helloXX || data[0] > refusal {
		p.Drop(drop.Malformed)
		return nil
	}
	var c *route.Conn
	switch data[0] {
	case helloXX, helloIK:
		return l.sortHello(p, m)
	case reset:
		c = l.withToken(token(data[1:]))
	default:
		l.mu.RLock()
		c = l.byID[binary.BigEndian.Uint64(data[1:])]
		l.mu.RUnlock()
	}
	if c != nil {
		return c
	}
	p.Drop(drop.UnknownConn)
	if (data[0] == sealed || data[0] == finish) && len(data) >= sealedFixed+tagSize {
		p.Reply(m, l.resetFor(m.Context().Destination(), binary.BigEndian.Uint64(data[1:])))
	}
	return nil
}

// overLimit, after a reset's token, says that the connection was closed for a limit.
const overLimit = 1

// resetFor returns the answer to a packet for an id that is not in use. The goodbye that gave
// the reason may have been lost, or still be on its way out.
func (l *datagramLayer) resetFor(local ma.Multiaddr, id uint64) []byte {
	t := l.resetToken(local, id)
	packet := append([]byte{reset}, t[:]...)
	if l.limited.Contains(id) {
		packet = append(packet, overLimit)
	}
	return packet
}

func (l *datagramLayer) sortHello(p *route.Port, m *message.Message) *route.Conn {
	h, ok := parseHello(m.Data())
	if !ok {
		p.Drop(drop.Malformed)
		if data := m.Data(); len(data) >= minDatagram && data[1] != version {
			p.Reply(m, refuse(data, otherVersion, version))
		}
		return nil
	}
	source := m.Context().Source()
	if c := l.withToken(l.helloToken(source, h)); c != nil {
		return c
	}
	if p.Refuses(source) {
		p.Reply(m, refuse(m.Data(), listenerFull))
		return nil
	}
	if p.Busy() {
		period := uint64(time.Now().UnixNano() / int64(cookieLife))
		fresh, last := mac(l.cookieKey[:], source, period), mac(l.cookieKey[:], source, period-1)
		if !hmac.Equal(h.cookie, fresh[:]) && !hmac.Equal(h.cookie, last[:]) {
			p.Drop(drop.Unproven)
			p.Reply(m, append(binary.BigEndian.AppendUint64([]byte{cookieReply}, h.id), fresh[:]...))
			return nil
		}
	}
	return p.Accept(m)
}

type hello struct {
	kind            byte
	id              uint64
	cookie, message []byte
}

func parseHello(data []byte) (hello, bool) {
	if len(data) < minDatagram || data[1] != version {
		return hello{}, false
	}
	size := int(binary.BigEndian.Uint16(data[helloLength:]))
	if size < keySize || helloHeader+size > minDatagram {
		return hello{}, false
	}
	return hello{data[0], binary.BigEndian.Uint64(data[2:]), data[helloCookie:helloLength], data[helloHeader:][:size]}, true
}

// helloToken is equal for repeats of one hello, and for nothing else.
func (l *datagramLayer) helloToken(source ma.Multiaddr, h hello) token {
	return mac(l.cookieKey[:], source, h.id, []byte{h.kind}, h.message)
}

// resetToken depends on the local address, so that another live process with the
// same key cannot be made to give it away (RFC 9000, 21.11).
func (l *datagramLayer) resetToken(local ma.Multiaddr, id uint64) token {
	return mac(l.id.resetKey, local, id)
}

func mac(key []byte, addr ma.Multiaddr, n uint64, more ...[]byte) token {
	h := hmac.New(sha256.New, key)
	where := addr.Bytes()
	h.Write(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint16(nil, uint16(len(where))), n))
	h.Write(where)
	for _, part := range more {
		h.Write(part)
	}
	return token(h.Sum(nil))
}

func (l *datagramLayer) withToken(t token) *route.Conn {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byToken[t]
}

// register gives c an id that no other connection has.
func (l *datagramLayer) register(c *route.Conn) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		var random [idSize]byte
		rand.Read(random[:])
		if id := binary.BigEndian.Uint64(random[:]); l.byID[id] == nil {
			l.byID[id] = c
			return id
		}
	}
}

func (l *datagramLayer) claim(t token, c *route.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byToken[t] == nil {
		l.byToken[t] = c
	}
}

func (l *datagramLayer) unregister(c *route.Conn, id uint64, tokens ...token) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byID, id)
	for _, t := range tokens {
		if l.byToken[t] == c {
			delete(l.byToken, t)
		}
	}
}
