package layer_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	flynn "github.com/flynn/noise"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/crypto/chacha20poly1305"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/layer/conn/multistream"
	"github.com/missive/missive/internal/layer/conn/noise"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

var identityKey, _, _ = crypto.GenerateEd25519Key(nil)

func identity(t testing.TB) *noise.Identity {
	id, err := noise.NewIdentity(identityKey, true)
	must(t, err)
	return id
}

func sealedDatagrams(t testing.TB) stack {
	return stack{route.Spec{Datagram: true, MTU: 1200}, message.Encrypted, []route.Layer{noise.Datagram(identity(t))}}
}

func u64(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// A dialer is datagram Noise as docs/wire.md describes it, and shares no code with the layer.
type dialer struct {
	*testing.T
	listener *rig
	id       uint64
	aes      bool

	theirs        *pb.NoiseExtensions
	static        []byte // the listener's
	send, receive []byte // secrets
}

func (d *dialer) handshake(pattern flynn.HandshakePattern, hello, welcome byte) {
	suite := flynn.NewCipherSuite(flynn.DH25519, flynn.CipherChaChaPoly, flynn.HashSHA256)
	static, _ := suite.GenerateKeypair(nil)
	config := flynn.Config{
		CipherSuite: suite, Pattern: pattern, Initiator: true, StaticKeypair: static, PeerStatic: d.static,
		Prologue: append([]byte("missive\x01"), u64(d.id)...),
	}
	public, _ := crypto.MarshalPublicKey(identityKey.GetPublic())
	signature, _ := identityKey.Sign(append([]byte("noise-libp2p-static-key:"), static.Public...))
	ours, _ := proto.Marshal(&pb.NoisePayload{IdentityKey: public, IdentitySig: signature, Extensions: &pb.NoiseExtensions{AesGcm: &d.aes, ResetToken: make([]byte, 16)}})

	state, err := flynn.NewHandshakeState(config)
	must(d, err)
	first, _, _, err := state.WriteMessage(nil, map[byte][]byte{2: ours}[hello])
	must(d, err)
	packet := slices.Concat([]byte{hello, 1}, u64(d.id), make([]byte, 16), binary.BigEndian.AppendUint16(nil, uint16(len(first))), first)
	d.listener.feed(append(packet, make([]byte, 1200-len(packet))...))

	second := d.only(slices.Concat([]byte{welcome}, u64(d.id), []byte{0, 1}))
	if welcome == 6 {
		config.Pattern, config.Initiator, config.PeerStatic, config.EphemeralKeypair = flynn.HandshakeXXfallback, false, nil, state.LocalEphemeral()
		state, err = flynn.NewHandshakeState(config)
		must(d, err)
	}
	payload, send, receive, err := state.ReadMessage(nil, second)
	must(d, err)
	var received pb.NoisePayload
	must(d, proto.Unmarshal(payload, &received))
	d.theirs, d.static = received.GetExtensions(), state.PeerStatic()
	if send == nil {
		var third []byte
		third, send, receive, err = state.WriteMessage(nil, ours)
		must(d, err)
		d.listener.feed(slices.Concat([]byte{7}, u64(d.theirs.GetConnectionId()), []byte{1, 2}, third[9:]))
		d.listener.feed(slices.Concat([]byte{7}, u64(d.theirs.GetConnectionId()), []byte{0, 2}, third[:9]))
	}
	if !config.Initiator {
		send, receive = receive, send
	}
	d.send, d.receive = new(send.UnsafeKey())[:], new(receive.UnsafeKey())[:]
}

// only returns what follows header in the one packet that the listener has sent.
func (d *dialer) only(header []byte) []byte {
	d.Helper()
	sent := d.listener.sent.take()
	if len(sent) != 1 || !bytes.HasPrefix(sent[0], header) {
		d.Fatalf("got %x, want one packet that begins with %x", sent, header)
	}
	return sent[0][len(header):]
}

func (d *dialer) seal(secret []byte, id, counter uint64, text string) []byte {
	for range counter >> 22 {
		secret, _ = hkdf.Expand(sha256.New, secret, "missive rekey", 32)
	}
	aead, _ := chacha20poly1305.New(secret)
	if d.aes && d.theirs.GetAesGcm() {
		key, _ := hkdf.Expand(sha256.New, secret, "missive aes-128-gcm", 16)
		block, _ := aes.NewCipher(key)
		aead, _ = cipher.NewGCM(block)
	}
	header := slices.Concat([]byte{8}, u64(id), u64(counter))
	return aead.Seal(header, binary.LittleEndian.AppendUint64(make([]byte, 4), counter), []byte(text), bytes.Clone(header))
}

func TestDatagramNoiseIsAsDocumented(t *testing.T) {
	for _, useAES := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := sealedDatagrams(t).listen(t)
			d := &dialer{T: t, listener: r, aes: useAES}
			for _, c := range []struct {
				pattern        flynn.HandshakePattern
				hello, welcome byte
			}{{flynn.HandshakeXX, 1, 4}, {flynn.HandshakeIK, 2, 5}, {flynn.HandshakeIK, 2, 6}} {
				d.id++
				if c.welcome == 6 {
					d.static[0]++
				}
				d.handshake(c.pattern, c.hello, c.welcome)
				id := d.theirs.GetConnectionId()
				for _, counter := range []uint64{0, 0, 1<<22 + 1, 1, 6 << 22, 5 << 22} { // a replay, and a key too far ahead
					r.feed(d.seal(d.send, id, counter, fmt.Sprintf("%x", counter)))
				}
				if got := fmt.Sprintf("%s", r.got.take()); got != "[0 400001 1 1400000]" {
					t.Fatalf("welcome %d: got %s", c.welcome, got)
				}
				r.send("hi")
				d.only(d.seal(d.receive, d.id, 0, "hi"))
				must(t, r.hop.Conn().Close())
				<-r.ended
				r.feed(d.seal(d.send, id, 2, ""))
				d.only(append([]byte{9}, d.theirs.GetResetToken()...))
			}
		})
	}
}

// FuzzDatagramNoise sends a damaged copy ahead of each packet of two connections, XX and
// then IK. A frame is how much to cut from the copy's end, and a mask for its start.
func FuzzDatagramNoise(f *testing.F) {
	f.Add(program("\x00\x03", "\x00\x07", "\x00\x0f", "\x00\x01", "\x10", "\x00\x00\x01", "\x00\x03", "\x01"))
	f.Add(program("", "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x03", "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x09"))
	f.Fuzz(func(t *testing.T, input []byte) {
		synctest.Test(t, func(t *testing.T) {
			var masks [][]byte
			play(input, func(mask []byte) { masks = append(masks, mask) }, func() {})
			alice, bob := sealedDatagrams(t).build(t), sealedDatagrams(t).listen(t)
			alice.ended, bob.ended = make(chan error, 64), make(chan error, 64)
			alice.needs.Peer, _ = peer.IDFromPrivateKey(identityKey)
			carry := func(from, to *rig) {
				for _, packet := range from.sent.take() {
					if len(masks) > 0 && len(masks[0]) > 0 {
						damaged := bytes.Clone(packet[:max(0, len(packet)-int(masks[0][0]))])
						subtle.XORBytes(damaged, damaged, masks[0][1:])
						to.feed(damaged)
					}
					masks = masks[min(1, len(masks)):]
					to.feed(packet)
				}
			}
			for _, text := range []string{"first", "second"} {
				go alice.router.Dial(t.Context(), []ma.Multiaddr{there}, alice.needs, alice.attach)
				carry(alice, bob)
				carry(bob, alice)
				alice.send(text)
				carry(alice, bob)
				carry(bob, alice)
				if got := bob.got.take(); len(got) > 1 || len(got) == 1 && string(got[0]) != text || len(alice.got.take()) > 0 {
					t.Fatalf("sent %q, and got %q", text, got)
				}
			}
		})
	})
}

func FuzzStreamNoise(f *testing.F) {
	const lines = "\x13/multistream/1.0.0\n\x05/new\n\x07/noise\n"
	first := "\x00\x20" + strings.Repeat("\x09", 32)
	on(netconn.Props, 0, message.MergeSplit, multistream.New(noise.Stream(nil)), noise.Stream(identity(f))).fuzz(f, program(lines, first, "\x00\x02hi"), program(lines+"\xff\xff"))
}
