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
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/route"
)

func keyOf(seed byte) crypto.PrivKey {
	key, _, _ := crypto.GenerateEd25519Key(bytes.NewReader(bytes.Repeat([]byte{seed}, 32)))
	return key
}

// identity returns a peer, and a message that it might send.
func identity(t testing.TB, seed byte) (peer.ID, *Message) {
	key := keyOf(seed)
	public := key.GetPublic()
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

// received returns what is known once data has come, and how many fields were dropped.
func received(t testing.TB, known Info, id peer.ID, data []byte) (Info, int) {
	c, err := read(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	info := c.update(known, id)
	return info, c.dropped
}

func TestPartsAreMerged(t *testing.T) {
	id, m := identity(t, 1)
	for i := range 1000 {
		m.Protocols = append(m.Protocols, fmt.Sprintf("/%099d", i))
	}
	data, omitted := encode(m)
	info, _ := received(t, Info{}, id, data)
	if omitted > 700 || !slices.Equal(info.Protocols, m.GetProtocols()[:1000-omitted]) || len(info.ListenAddrs) != 1 || info.SignedRecord == nil {
		t.Fatalf("%d protocols and %d omitted, addresses %v", len(info.Protocols), omitted, info.ListenAddrs)
	}
}

func TestUnreadableMessagesAreRefused(t *testing.T) {
	for _, input := range []string{"", "\x81\x40", "\x05cut", "\x01\xff", strings.Repeat("\x00", maxReceived+1)} {
		if _, err := read(strings.NewReader(input)); !errors.Is(err, route.ErrMalformed) {
			t.Errorf("%.20q: %v", input, err)
		}
	}
}

// legacyRecord is a peer record as rust-libp2p has long signed it.
type legacyRecord struct{ *peer.PeerRecord }

func (legacyRecord) Domain() string { return "libp2p-routing-state" }
func (legacyRecord) Codec() []byte  { return []byte("/libp2p/routing-state-record") }

func summary(info Info) string {
	return fmt.Sprintf("%s %s %v %v at=%v key=%v record=%v", info.Agent, info.ProtocolVersion, info.Protocols,
		info.ListenAddrs, info.ObservedAddr, info.PublicKey != nil, info.SignedRecord != nil)
}

func TestAFaultCostsOnlyItsField(t *testing.T) {
	id, own := identity(t, 1)
	_, other := identity(t, 2)
	own.ListenAddrs, own.ObservedAddr = own.GetListenAddrs()[:1], ma.StringCast("/ip4/192.0.2.9").Bytes()
	own.AgentVersion, own.ProtocolVersion, own.Protocols = new("agent"), new("family"), []string{"/a", "/b"}
	forged := bytes.Clone(own.GetSignedPeerRecord())
	forged[len(forged)-1] ^= 1
	envelope, _ := record.Seal(legacyRecord{&peer.PeerRecord{PeerID: id}}, keyOf(1))
	legacy, _ := envelope.Marshal()
	whole, _ := encode(own)
	with := func(change *Message) []byte {
		data, _ := encode(change)
		return slices.Concat(whole, data)
	}
	known, _ := received(t, Info{}, id, whole)
	const all = "agent family [/a /b] [/ip4/192.0.2.1/tcp/4001] at=/ip4/192.0.2.9 key=true record=true"
	for name, c := range map[string]struct {
		data []byte
		lost string
	}{
		"another's key":         {with(&Message{PublicKey: other.GetPublicKey()}), "key=true"},
		"no key":                {with(&Message{PublicKey: []byte("?")}), "key=true"},
		"another's record":      {with(&Message{SignedPeerRecord: other.GetSignedPeerRecord()}), "record=true"},
		"a forged record":       {with(&Message{SignedPeerRecord: forged}), "record=true"},
		"rust's older record":   {with(&Message{SignedPeerRecord: legacy}), "record=true"},
		"an agent in Latin-1":   {with(&Message{AgentVersion: new("\xe9")}), "agent"},
		"a version in Latin-1":  {with(&Message{ProtocolVersion: new("\xe9")}), "family"},
		"a protocol in Latin-1": {with(&Message{Protocols: []string{"/\xe9"}}), ""},
		"a bad address":         {with(&Message{ListenAddrs: [][]byte{{4, 1}}}), ""},
		"a bad observation":     {with(&Message{ObservedAddr: []byte{4, 1}}), "at=/ip4/192.0.2.9"},
		"a number for a text":   {slices.Concat(whole, []byte("\x02\x30\x01")), ""},
		"a bad first part":      {slices.Concat([]byte("\x01\xff"), whole), ""},
		"a bad later part":      {slices.Concat(whole, []byte("\x01\xff")), ""},
		"a cut length":          {slices.Concat(whole, []byte("\x81")), ""},
		"a cut last field":      {whole[:len(whole)-1], "record=true"},
		"too much":              {slices.Concat(whole, make([]byte, maxReceived)), ""},
	} {
		info, dropped := received(t, Info{}, id, c.data)
		got := strings.Fields(summary(info))
		lost := slices.DeleteFunc(strings.Fields(all), func(field string) bool { return slices.Contains(got, field) })
		if strings.Join(lost, " ") != c.lost || dropped != 1 {
			t.Errorf("%s: %d dropped, leaving %v", name, dropped, got)
		}
		if info, _ := received(t, known, id, c.data); summary(info) != all || !info.PublicKey.Equals(known.PublicKey) || !info.SignedRecord.Equal(known.SignedRecord) {
			t.Errorf("%s, in a push: %s", name, summary(info))
		}
	}
}

func TestACutListRemovesNothing(t *testing.T) {
	known := Info{Protocols: []string{"/a", "/b"}}
	data, _ := encode(&Message{Protocols: []string{"/a", "/b", "/c", "/d"}})
	for cut, want := range map[int]string{1: "[/a /b /c]", 9: "[/a /b]"} {
		if info, _ := received(t, known, "", data[:len(data)-cut]); fmt.Sprint(info.Protocols) != want {
			t.Errorf("without its last %d bytes: %v", cut, info.Protocols)
		}
	}
}

func FuzzMessage(f *testing.F) {
	id, m := identity(f, 1)
	data, _ := encode(m)
	f.Add(data)
	f.Add(slices.Concat(data, data))
	f.Fuzz(func(t *testing.T, input []byte) {
		c, err := read(bytes.NewReader(input))
		if err != nil {
			return
		}
		if info := c.update(Info{}, id); info.SignedRecord != nil && !id.MatchesPublicKey(info.SignedRecord.PublicKey) {
			t.Fatal("took a stranger's record")
		}
	})
}

func TestAKeyThatTheSecurityLayerLacksIsTakenFromTheMessage(t *testing.T) {
	id, m := identity(t, 1)
	data, _ := encode(m)
	if info, _ := received(t, Info{}, id, data); info.PublicKey == nil || !id.MatchesPublicKey(info.PublicKey) {
		t.Errorf("the key is %v", info.PublicKey)
	}
	m.PublicKey = nil
	data, _ = encode(m)
	if info, _ := received(t, Info{}, id, data); info.PublicKey != nil {
		t.Errorf("with no key at all, the key is %v", info.PublicKey)
	}
}
