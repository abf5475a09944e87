package noise

import (
	"bytes"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive/internal/wire/pb"
)

func FuzzHello(f *testing.F) {
	for _, length := range []string{"\x00\x20", "\x00\x1f", "\x04\x94", "\x04\x95"} {
		f.Add([]byte("\x01\x01dialerid0123456789abcdef"+length), uint16(minDatagram-helloHeader))
	}
	f.Fuzz(func(t *testing.T, start []byte, padding uint16) {
		packet := append(bytes.Clone(start), make([]byte, padding)...)
		h, ok := parseHello(packet, minDatagram)
		if ok && (len(packet) < minDatagram || len(h.message) < keySize || !bytes.HasPrefix(packet[helloHeader:], h.message)) {
			t.Fatalf("%d bytes gave %+v", len(packet), h)
		}
	})
}

func FuzzPayload(f *testing.F) {
	for _, kind := range []int{crypto.Ed25519, crypto.Secp256k1, crypto.ECDSA} {
		key, _, _ := crypto.GenerateKeyPair(kind, 0)
		id, err := NewIdentity(key, true)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(id.payload(&pb.NoiseExtensions{StreamMuxers: []string{"/yamux/1.0.0"}}), id.static.PublicKey().Bytes())
	}
	f.Fuzz(func(t *testing.T, payload, static []byte) {
		if peer, err := verify(payload, static); err == nil && !peer.id.MatchesPublicKey(peer.key) {
			t.Fatalf("%s is not the id of its key", peer.id)
		}
	})
}
