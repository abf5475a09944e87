package identify

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/route"
)

// identity returns a peer, and a message that it might send.
func identity(t testing.TB, seed byte) (peer.ID, *Message) {
	key, public, _ := crypto.GenerateEd25519Key(bytes.NewReader(bytes.Repeat([]byte{seed}, 32)))
	id, _ := peer.IDFromPublicKey(public)
	addr := ma.StringCast("/ip4/192.0.2.1/tcp/4001")
	record, err := New(nil, key).signed([]ma.Multiaddr{addr})
	if err != nil {
		t.Fatal(err)
	}
	encoded, _ := crypto.MarshalPublicKey(public)
	return id, &Message{PublicKey: encoded, ListenAddrs: [][]byte{addr.Bytes(), []byte("\xff\x7f of a later kind")}, SignedPeerRecord: record}
}

func TestGoldenBytes(t *testing.T) {
	data, _ := encode(&Message{
		PublicKey: []byte("k"), ListenAddrs: [][]byte{[]byte("l")}, Protocols: []string{"p"}, ObservedAddr: []byte("o"),
		ProtocolVersion: new("v"), AgentVersion: new("a"), SignedPeerRecord: []byte("s"),
	})
	if want := "\x15\x0a\x01k\x12\x01l\x1a\x01p\x22\x01o\x2a\x01v\x32\x01a\x42\x01s"; string(data) != want {
		t.Errorf("got %q", data)
	}
}

func TestPartsAreMerged(t *testing.T) {
	id, m := identity(t, 1)
	for i := range 1000 {
		m.Protocols = append(m.Protocols, fmt.Sprintf("/%099d", i))
	}
	data, omitted := encode(m)
	merged, err := read(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	info, err := parse(merged, id, nil)
	if err != nil || omitted > 700 || !slices.Equal(info.Protocols, m.GetProtocols()[:1000-omitted]) || len(info.ListenAddrs) != 1 || info.SignedRecord == nil {
		t.Fatalf("%d protocols and %d omitted, addresses %v, error %v", len(info.Protocols), omitted, info.ListenAddrs, err)
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	for _, input := range []string{"", "\x81\x40", "\x05cut", "\x01\xff", strings.Repeat("\x00", maxParts+1)} {
		if _, err := read(strings.NewReader(input)); !errors.Is(err, route.ErrMalformed) {
			t.Errorf("%q: %v", input, err)
		}
	}
	id, own := identity(t, 1)
	_, other := identity(t, 2)
	forged := bytes.Clone(own.GetSignedPeerRecord())
	forged[len(forged)-1] ^= 1
	for name, change := range map[string]*Message{
		"another's key":    {PublicKey: other.GetPublicKey()},
		"another's record": {SignedPeerRecord: other.GetSignedPeerRecord()},
		"a forged record":  {SignedPeerRecord: forged},
	} {
		m := proto.CloneOf(own)
		proto.Merge(m, change)
		if _, err := parse(m, id, nil); !errors.Is(err, route.ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzMessage(f *testing.F) {
	id, m := identity(f, 1)
	data, _ := encode(m)
	f.Add(data)
	f.Add(slices.Concat(data, data))
	f.Fuzz(func(t *testing.T, input []byte) {
		m, err := read(bytes.NewReader(input))
		if err != nil {
			return
		}
		if info, _ := parse(m, id, nil); info.SignedRecord != nil && !id.MatchesPublicKey(info.SignedRecord.PublicKey) {
			t.Fatal("took a stranger's record")
		}
	})
}

func TestAKeyThatTheSecurityLayerLacksIsTakenFromTheMessage(t *testing.T) {
	id, m := identity(t, 1)
	if info, err := parse(m, id, nil); err != nil || info.PublicKey == nil || !id.MatchesPublicKey(info.PublicKey) {
		t.Errorf("the key is %v, and the error %v", info.PublicKey, err)
	}
	m.PublicKey = nil
	if info, err := parse(m, id, nil); err != nil || info.PublicKey != nil {
		t.Errorf("with no key at all, the key is %v, and the error %v", info.PublicKey, err)
	}
}
