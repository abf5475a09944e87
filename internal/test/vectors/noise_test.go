// This has key generation read crypto/rand.Reader, which the test replaces.
//go:debug cryptocustomrand=1

package vectors

// The product plays one end of each handshake on a simulated network. The test sends the other
// end's bytes from the file, and compares all that the product sends.

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/crypto/chacha20poly1305"
	"golang.org/x/sys/cpu"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/layer/conn/multistream"
	"github.com/missive/missive/internal/layer/conn/noise"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/tcp"
	"github.com/missive/missive/transport/udp"
)

const (
	initiator, responder = "initiator", "responder"
	handshakeMessages    = 3
	keyPhaseShift        = 22
	multistreamLines     = "\x13/multistream/1.0.0\n\x07/noise\n"
	// The listener's reset token depends on its address: this port, on a network's first host.
	port = 4001
)

// hasAES is what the product announces on this machine.
var hasAES = cpu.X86.HasAES && cpu.X86.HasPCLMULQDQ || cpu.ARM64.HasAES && cpu.ARM64.HasPMULL

type handshake struct {
	Name, Cipher         string
	Initiator, Responder noiseEnd
	HandshakeHash        hexBytes `json:"handshake_hash"`
	Messages             []noiseMessage
	Malformed            []struct {
		sample
		Replaces int
	}
}

type noiseEnd struct {
	Seed, Secret, Key hexBytes
	PeerID            peer.ID  `json:"peer_id"`
	Static            hexBytes `json:"static_private"`
	Ephemeral         hexBytes `json:"ephemeral_private"`
	NextSecret        hexBytes `json:"next_secret"`
	NextKey           hexBytes `json:"next_key"`
	Payload           noisePayload
}

type noisePayload struct{ *pb.NoisePayload }

func (p *noisePayload) UnmarshalJSON(text []byte) error {
	p.NoisePayload = new(pb.NoisePayload)
	return protojson.Unmarshal(text, p.NoisePayload)
}

type noiseMessage struct {
	sample
	From    string
	Counter uint64
	Payload hexBytes
}

func (h handshake) ends(role string) (own, other noiseEnd) {
	if role == initiator {
		return h.Initiator, h.Responder
	}
	return h.Responder, h.Initiator
}

// isPlayable reports whether the product would send this end's extensions on this machine.
func (e noiseEnd) isPlayable() bool {
	announced := e.Payload.GetExtensions().AesGcm
	return announced != nil && *announced == hasAES
}

// fixedRandom gives its keys to the first reads of their size, and a connection id to each of that size.
type fixedRandom struct {
	mu       sync.Mutex
	keys     []hexBytes
	id       uint64
	fallback io.Reader
}

func (r *fixedRandom) set(id uint64, keys ...hexBytes) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.id, r.keys = id, keys
}

func (r *fixedRandom) Read(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case len(r.keys) > 0 && len(b) == len(r.keys[0]):
		copy(b, r.keys[0])
		r.keys = r.keys[1:]
	case len(b) == 8:
		binary.BigEndian.PutUint64(b, r.id)
	default:
		return r.fallback.Read(b)
	}
	return len(b), nil
}

// newIdentity fixes the keys and the connection id of the product's next handshake.
func newIdentity(t *testing.T, e noiseEnd) *noise.Identity {
	synctest.Wait() // an earlier identity may be making a spare key
	extensions := e.Payload.GetExtensions()
	rand.Reader.(*fixedRandom).set(extensions.GetConnectionId(), e.Static, e.Ephemeral)
	id, err := noise.NewIdentity(keyFromSeed(t, e.Seed), extensions.GetMultigram())
	must(t, err)
	id.Claims = noise.Claims{Instance: extensions.GetInstance(), Features: extensions.GetFeatures()}
	return id
}

// A player is the product's end of a connection, and the test's socket at the other.
type player struct {
	send    func([]byte)
	receive func() []byte // empty if nothing comes
	secured chan securedEnd
}

type securedEnd struct {
	net.Conn
	peer    peer.ID
	binding []byte
}

func (p *player) onReady(chain *route.Chain) error {
	security, _ := route.SecurityKey.Get(chain.Context())
	p.secured <- securedEnd{chain.Pipe(), chain.Context().Peer(), security.Binding}
	return nil
}

// readBriefly returns what has come by the time that all is quiet, which is before any repeat.
func readBriefly(c interface{ SetReadDeadline(time.Time) error }, read func([]byte) (int, error)) []byte {
	time.Sleep(10 * time.Millisecond)
	c.SetReadDeadline(time.Now().Add(time.Millisecond))
	buf := make([]byte, 2048)
	n, _ := read(buf)
	return buf[:n]
}

func newRouter(t *testing.T, transport route.Transport, layers ...route.Layer) *route.Router {
	router, err := route.New(route.Config{Transports: []route.Transport{transport}, Layers: layers})
	must(t, err)
	t.Cleanup(func() { router.Close() })
	return router
}

func startOnStream(t *testing.T, role string, e noiseEnd) *player {
	network := missivetest.NewNetwork(missivetest.Link{})
	product, test := network.Host(), network.Host()
	layer := noise.Stream(newIdentity(t, e), e.Payload.GetExtensions().GetStreamMuxers()...)
	router := newRouter(t, tcp.New(tcp.Config{Network: product}), multistream.New(layer), layer)
	p, need := &player{secured: make(chan securedEnd, 1)}, route.Need{Props: message.Encrypted | message.MergeSplit}
	addrOf := func(h *missivetest.Host) ma.Multiaddr {
		return ma.StringCast(fmt.Sprintf("/ip4/%v/tcp/%d", h.IP(), port))
	}
	var conn net.Conn
	if role == responder {
		_, err := router.Listen(addrOf(product), need, p.onReady)
		must(t, err)
		conn, err = test.DialContext(t.Context(), "tcp4", fmt.Sprintf("%v:%d", product.IP(), port))
		must(t, err)
	} else {
		listener, err := test.Listen(t.Context(), "tcp4", fmt.Sprintf("%v:%d", test.IP(), port))
		must(t, err)
		defer listener.Close()
		go router.Dial(t.Context(), []ma.Multiaddr{addrOf(test)}, need, p.onReady)
		conn, err = listener.Accept()
		must(t, err)
	}
	t.Cleanup(func() { conn.Close() })
	p.send = func(data []byte) {
		_, err := conn.Write(data)
		must(t, err)
	}
	p.receive = func() []byte { return readBriefly(conn, conn.Read) }

	p.send([]byte(multistreamLines))
	lines := make([]byte, len(multistreamLines))
	_, err := io.ReadFull(conn, lines)
	must(t, err)
	wantEqual(t, "multistream", string(lines), multistreamLines)
	return p
}

// startOnDatagrams has the product listen. As a dialer, its reset token would depend on a port of its choice.
func startOnDatagrams(t *testing.T, _ string, e noiseEnd) *player {
	network := missivetest.NewNetwork(missivetest.Link{})
	product, test := network.Host(), network.Host()
	router := newRouter(t, udp.New(udp.Config{Network: product}), noise.Datagram(newIdentity(t, e)))
	p := &player{secured: make(chan securedEnd, 1)}
	_, err := router.Listen(ma.StringCast(fmt.Sprintf("/ip4/%v/udp/%d", product.IP(), port)), route.Need{Props: message.Encrypted}, p.onReady)
	must(t, err)
	socket, err := test.ListenPacket(t.Context(), "udp4", fmt.Sprintf("%v:%d", test.IP(), port))
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	p.send = func(data []byte) {
		_, err := socket.WriteTo(data, &net.UDPAddr{IP: product.IP().AsSlice(), Port: port})
		must(t, err)
	}
	p.receive = func() []byte {
		return readBriefly(socket, func(b []byte) (int, error) {
			n, _, err := socket.ReadFrom(b)
			return n, err
		})
	}
	return p
}

// play runs the first count messages. It returns the product's end, once that is secured.
func (p *player) play(t *testing.T, h handshake, role string, count int) (end securedEnd) {
	for i, m := range h.Messages[:count] {
		isTransport := i >= handshakeMessages
		if m.From == role {
			if isTransport {
				_, err := end.Write(m.Payload)
				must(t, err)
			}
			wantBytes(t, m.Name, p.receive(), m.Bytes)
		} else {
			p.send(m.Bytes)
			if isTransport {
				wantBytes(t, m.Name, readBriefly(end, end.Read), m.Payload)
			}
		}
		if i == handshakeMessages-1 {
			end = p.awaitSecured()
			_, other := h.ends(role)
			wantEqual(t, "peer", end.peer, other.PeerID)
			wantBytes(t, "handshake hash", end.binding, h.HandshakeHash)
		}
	}
	return end
}

// awaitSecured returns the zero value if the handshake has not ended.
func (p *player) awaitSecured() (end securedEnd) {
	select {
	case end = <-p.secured:
	case <-time.After(10 * time.Millisecond):
	}
	return end
}

func TestNoise(t *testing.T) {
	original := rand.Reader
	rand.Reader = &fixedRandom{fallback: original}
	defer func() { rand.Reader = original }()

	for _, carrier := range []struct {
		group string
		start func(*testing.T, string, noiseEnd) *player
		roles []string
	}{
		{"noise_streams", startOnStream, []string{initiator, responder}},
		{"noise_datagrams", startOnDatagrams, []string{responder}},
	} {
		for _, role := range carrier.roles {
			t.Run(role, func(t *testing.T) {
				played := false
				each(t, carrier.group, "vectors", func(t *testing.T, h handshake) {
					if own, _ := h.ends(role); own.isPlayable() {
						played = true
						carrier.start(t, role, own).play(t, h, role, len(h.Messages))
					}
				})
				wantEqual(t, "some handshake suits this machine", played, true)
			})
		}
		each(t, carrier.group, "vectors", func(t *testing.T, h handshake) {
			checkListedIdentity(t, h.Initiator, h.Messages[0])
			checkListedIdentity(t, h.Responder, h.Messages[1])
			checkListedSecrets(t, h, carrier.group == "noise_datagrams")
			if !h.Responder.isPlayable() {
				return
			}
			for _, bad := range h.Malformed {
				p := carrier.start(t, responder, h.Responder)
				end := p.play(t, h, responder, bad.Replaces)
				p.send(bad.Bytes)
				wantBytes(t, "the answer to "+bad.Name, p.receive(), nil)
				if bad.Replaces < handshakeMessages {
					wantEqual(t, "the peer after "+bad.Name, p.awaitSecured().peer, "")
				} else {
					wantBytes(t, "the plaintext of "+bad.Name, readBriefly(end, end.Read), nil)
				}
			}
		})
	}
}

// checkListedIdentity ties an end's private keys to its payload and its first message, for the
// product does not play every end.
func checkListedIdentity(t *testing.T, e noiseEnd, first noiseMessage) {
	publicOf := func(private []byte) []byte {
		key, err := ecdh.X25519().NewPrivateKey(private)
		must(t, err)
		return key.PublicKey().Bytes()
	}
	key := keyFromSeed(t, e.Seed)
	wantEqual(t, "the id is the seed's", e.PeerID.MatchesPrivateKey(key), true)
	signature, err := key.Sign(append([]byte("noise-libp2p-static-key:"), publicOf(e.Static)...))
	must(t, err)
	wantBytes(t, "signature", e.Payload.GetIdentitySig(), signature)
	wantEqual(t, "the ephemeral key is sent", bytes.Contains(first.Bytes, publicOf(e.Ephemeral)), true)
}

// checkListedSecrets ties the payloads and keys that the file lists, which the product never
// shows, to the bytes that it is held to.
func checkListedSecrets(t *testing.T, h handshake, datagrams bool) {
	expand := func(secret []byte, label string, size int) []byte {
		derived, err := hkdf.Expand(sha256.New, secret, label, size)
		must(t, err)
		return derived
	}
	isAES := h.Cipher == "AES-128-GCM"
	keyOf := func(secret []byte) []byte {
		if isAES {
			return expand(secret, "missive aes-128-gcm", 16)
		}
		return secret
	}
	for _, m := range h.Messages[1:handshakeMessages] {
		sender, _ := h.ends(m.From)
		payload, err := proto.Marshal(sender.Payload)
		must(t, err)
		wantBytes(t, "payload", m.Payload, payload)
		wantBytes(t, "key", sender.Key, keyOf(sender.Secret))
		wantBytes(t, "next secret", sender.NextSecret, expand(sender.Secret, "missive rekey", 32))
		wantBytes(t, "next key", sender.NextKey, keyOf(sender.NextSecret))
	}
	for _, m := range h.Messages[handshakeMessages:] {
		sender, _ := h.ends(m.From)
		key := sender.Key
		if m.Counter>>keyPhaseShift > 0 {
			key = sender.NextKey
		}
		aead := newAEAD(t, key, isAES)
		header, ciphertext := split(m.Bytes, len(m.Payload)+aead.Overhead())
		if !datagrams {
			header = nil
		}
		nonce := binary.LittleEndian.AppendUint64(make([]byte, 4), m.Counter)
		wantBytes(t, m.Name, aead.Seal(nil, nonce, m.Payload, header), ciphertext)
	}
}

func split(data []byte, tailSize int) (head, tail []byte) {
	return data[:len(data)-tailSize], data[len(data)-tailSize:]
}

func newAEAD(t *testing.T, key []byte, isAES bool) cipher.AEAD {
	if !isAES {
		aead, err := chacha20poly1305.New(key)
		must(t, err)
		return aead
	}
	block, err := aes.NewCipher(key)
	must(t, err)
	aead, err := cipher.NewGCM(block)
	must(t, err)
	return aead
}
