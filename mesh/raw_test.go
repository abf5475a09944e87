package mesh_test

// Tests with a peer that writes its own frames: a later version, a broken one, a stalled one.

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh"
	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/wire"
)

const protocol = "/missive/mesh/1/default"

type raw struct {
	*cluster
	key    crypto.PrivKey
	id     peer.ID
	stream *missive.Stream
	in     *bufio.Reader
	number uint64
	// extra is added to every message, as a later version's field.
	extra []byte
}

var laterField = protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "from a later version")

func (r *raw) attach(s *missive.Stream) *raw {
	r.stream, r.in = s, bufio.NewReader(s)
	return r
}

// raw joins as a neighbour of p.
func (c *cluster) raw(p *member, extra []byte) *raw {
	node := c.newNode(c.net.Host(), c.newKey())
	s, err := node.OpenStream(c.Context(), p.node.Addr(), protocol)
	c.must(err)
	r := (&raw{cluster: c, key: node.Key(), id: node.ID(), extra: extra}).attach(s)
	r.write(extend(r, &wire.Frame{Kind: &wire.Frame_Hello{Hello: extend(r, &wire.Hello{Incarnation: 1})}}))
	if hello := r.read().GetHello(); hello == nil || hello.GetRefusal() != wire.Hello_NONE {
		c.Fatal(hello)
	}
	r.write(r.record(r.key, &wire.Record{Incarnation: 1, Version: 1, Links: []uint64{graph.TagOf(p.id)}}))
	return r
}

func extend[M proto.Message](r *raw, m M) M {
	m.ProtoReflect().SetUnknown(r.extra)
	return m
}

func (r *raw) write(frames ...*wire.Frame) {
	for _, f := range frames {
		_, err := r.stream.Write(wire.Append(nil, f))
		r.must(err)
	}
}

// read returns nil if nothing comes for a second.
func (r *raw) read() *wire.Frame {
	r.stream.SetReadDeadline(time.Now().Add(time.Second))
	f, _ := wire.Read(r.in, wire.MaxFrame)
	return f
}

func (r *raw) sign(purpose string, body proto.Message) *wire.Signed {
	signed, err := wire.NewPurpose(purpose, "default").Sign(r.key, extend(r, body))
	r.must(err)
	return extend(r, signed)
}

func (r *raw) public(key crypto.PrivKey) []byte {
	public, err := crypto.MarshalPublicKey(key.GetPublic())
	r.must(err)
	return public
}

// record and letter are in the name of author, and signed with r's own key.
func (r *raw) record(author crypto.PrivKey, body *wire.Record) *wire.Frame {
	body.Key = r.public(author)
	return extend(r, &wire.Frame{Kind: &wire.Frame_Topology{Topology: extend(r, &wire.Topology{Records: []*wire.Signed{r.sign("record", body)}})}})
}

func (r *raw) letter(author crypto.PrivKey, to peer.ID, text string) *wire.Frame {
	r.number++
	letter := &wire.Letter{Key: r.public(author), Incarnation: 1 << 62, Number: r.number, Channel: "test", Destination: []byte(to), Payload: []byte(text)}
	if to == "" {
		return extend(r, &wire.Frame{Kind: &wire.Frame_Broadcast{Broadcast: r.sign("broadcast", letter)}})
	}
	return extend(r, &wire.Frame{Kind: &wire.Frame_Unicast{Unicast: r.sign("unicast", letter)}})
}

func (r *raw) gossip(channel, text string) *wire.Frame {
	return extend(r, &wire.Frame{Kind: &wire.Frame_Gossip{Gossip: extend(r, &wire.Gossip{Channel: channel, Payload: []byte(text)})}})
}

func TestOldPeersBetweenNewOnes(t *testing.T) {
	simulate(t, rough, func(c *cluster) {
		old := c.chain(3)
		near, far := c.raw(old[0], laterField), c.raw(old[2], laterField)
		c.within(10*time.Second, "the new peers", old, func(p *member) bool { return p.Stats().Members == 5 })
		unknown := new(wire.Frame)
		unknown.ProtoReflect().SetUnknown(laterField)
		sent := []*wire.Frame{
			near.gossip("test", "word "), near.gossip("a later channel", "x"),
			near.letter(near.key, "", "broadcast"), near.letter(near.key, far.id, "unicast"),
		}
		record := near.record(near.key, &wire.Record{Incarnation: 1, Version: 2, Links: []uint64{graph.TagOf(old[0].id)}})
		near.write(unknown, record, near.letter(near.key, old[1].id, "to an old peer"))
		near.write(sent...)
		time.Sleep(2 * time.Second)

		got, records := make([]int, len(sent)), 0
		for f := far.read(); f != nil; f = far.read() {
			for i, want := range sent {
				want.Hops = 3
				got[i] += one(proto.Equal(f, want)) // which compares unknown fields too
			}
			for _, signed := range f.GetTopology().GetRecords() {
				records += one(proto.Equal(signed, record.GetTopology().GetRecords()[0]))
			}
		}
		if fmt.Sprint(got) != "[1 1 1 1]" || records != 1 {
			c.Fatalf("whole at the far end: %v, and %d records", got, records)
		}
		for i, p := range old {
			if p.count(near.id, "broadcast") != 1 || p.count(near.id, "to an old peer") != one(i == 1) || !p.state.has("word") {
				c.Fatalf("peer %d received %v", i, p.letters())
			}
		}
		if s := old[0].Stats(); s.Drops["unknown_frame"] != 1 || s.Neighbours != 2 {
			c.Fatal(s)
		}
		c.must(errors.Join(near.stream.Close(), far.stream.Close()))
		c.works(old...)
	})
}

func TestBadFramesAreCountedAndGoNoFurther(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(2)
		first, second, r := peers[0], peers[1], c.raw(peers[0], nil)
		victim := second.node.Key()
		altered, repurposed := r.letter(r.key, "", "altered"), r.letter(r.key, second.id, "private")
		altered.GetBroadcast().Body = bytes.Replace(altered.GetBroadcast().GetBody(), []byte("altered"), []byte("ALTERED"), 1)
		repurposed.Kind = &wire.Frame_Broadcast{Broadcast: repurposed.GetUnicast()}
		weary, good := r.letter(r.key, "", "weary"), r.letter(r.key, "", "good")
		weary.Hops = 64
		large := string(make([]byte, mesh.MaxMessageSize+1))
		want := map[string]uint64{"malformed": 1, "too_large": 1}
		r.stream.Write(append(binary.AppendUvarint([]byte{2, 0xff, 0xff}, 2<<20), make([]byte, 2<<20)...))
		for reason, frames := range map[string][]*wire.Frame{
			"forged": {
				r.letter(victim, "", "forged"), r.letter(victim, second.id, "forged"), r.letter(victim, first.id, "forged"), altered, repurposed,
				r.record(victim, &wire.Record{Version: 1 << 62, Left: true}),
			},
			"malformed": {
				r.gossip("", "x"), {Kind: &wire.Frame_Unicast{}}, {Kind: &wire.Frame_Digest{}},
				{Kind: &wire.Frame_Broadcast{Broadcast: &wire.Signed{Body: []byte{0xff}}}}, r.record(r.key, &wire.Record{Incarnation: 9, Version: 8}),
			},
			"too_large":      {r.gossip("test", large), r.letter(r.key, "", large), r.record(r.key, &wire.Record{Version: 9, Links: make([]uint64, 257)})},
			"handler_failed": {r.gossip("test", "refuse"), r.gossip("test", "panic")},
			"hop_limit":      {weary},
			"no_route":       {r.letter(r.key, "nobody", "lost")},
		} {
			r.write(frames...)
			want[reason] += uint64(len(frames))
		}
		r.write(good, good)
		want["duplicate"]++
		time.Sleep(3 * time.Second)
		if got := first.Stats().Drops; !maps.Equal(got, want) {
			c.Fatalf("dropped %v, want %v", got, want)
		}
		for _, p := range peers {
			if s := p.Stats(); s.Members != 3 || len(p.letters()) != 1 || p.count(r.id, "good") != 1 || p == second && len(s.Drops) > 0 {
				c.Fatal(s, p.letters())
			}
		}
	})
}

func TestLinkCountsOnlyByTheWordOfBoth(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(5)
		r := c.raw(peers[0], nil)
		r.write(r.record(r.key, &wire.Record{Incarnation: 1, Version: 2, Links: []uint64{graph.TagOf(peers[0].id), graph.TagOf(peers[4].id)}}))
		time.Sleep(5 * time.Second)
		c.must(peers[0].channel.Unicast(c.Context(), peers[4].id, []byte("the long way")))
		c.within(time.Second, "the unicast", peers[4:], func(p *member) bool { return len(p.letters()) == 1 })
	})
}

func TestRestartWithAClockThatWentBack(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(3)
		r := c.raw(peers[0], nil)
		future := uint64(time.Now().Add(time.Hour).UnixMicro())
		r.write(r.record(r.key, &wire.Record{Incarnation: future, Version: future, Links: []uint64{graph.TagOf(peers[0].id)}}))
		time.Sleep(time.Second)
		c.must(r.stream.Close())
		c.whole(peers...)
		c.peers = append(c.peers, c.start(c.net.Host(), r.key, fixed))
		c.join(c.peers[3], peers[2])
		c.works(c.peers...)
	})
}

func TestStalledPeerHoldsNobodyUp(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		peers := c.chain(3)
		hub := peers[1]
		c.raw(hub, nil) // answers the transport, and never reads
		start, large := time.Now(), bytes.Repeat([]byte("x"), 256<<10)
		const count = 60
		for i := range count {
			c.must(errors.Join(hub.channel.Broadcast(c.Context(), large), peers[0].channel.Gossip(fmt.Append(nil, i))))
		}
		c.within(5*time.Second, "the broadcasts", peers, func(p *member) bool { return p == hub || len(p.letters()) == count })
		c.converged(time.Second, peers...)
		if s := hub.Stats(); time.Since(start) > 10*time.Second || s.Drops["queue_full"] == 0 || s.Neighbours != 3 {
			c.Fatalf("after %v: %+v", time.Since(start), s)
		}
		c.works(peers...) // once it has lost its link
		// The queue's 8 MiB held 31 broadcasts, and a digest from every third repair of the 30 s.
		const broadcasts, digests = 31, 3
		if drops := hub.Stats().Drops; drops["link_lost"] < broadcasts || drops["link_lost"] > broadcasts+digests {
			c.Fatal(drops)
		}
	})
}
