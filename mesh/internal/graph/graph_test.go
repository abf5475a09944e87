package graph

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive/mesh/internal/wire"
)

// golden is a frame with one record, as this release writes it.
const golden = "8e01128b010a7f0a3b0a24080112203b6a27bcceb6a42d62a3a8d02a6f0d73653215771de243a63ac048a18b59da2910011802220504c00002012a0803000000000000001240bb62d6d337e7dbeb0ff6ca64b8fb73eb4318b51dbddc9fdd44338c924af37f87db226411a8b1c9caa487699a4ab7695617987b86df512b461fdae7b3656d9a051a0802d0b7166a086b56"

var purpose = wire.NewPurpose("record", "default")

func TestRecordKeepsItsBytes(t *testing.T) {
	key, public, _ := crypto.GenerateEd25519Key(bytes.NewReader(make([]byte, 32)))
	raw, _ := crypto.MarshalPublicKey(public)
	signed, _ := purpose.Sign(key, &wire.Record{Key: raw, Incarnation: 1, Version: 2, Addrs: [][]byte{{4, 192, 0, 2, 1}}, Links: []Tag{3}})
	r, claim, err := Parse(signed)
	if err != nil || claim.Check(purpose) != nil || claim.Check(wire.NewPurpose("record", "other")) == nil {
		t.Fatal(err)
	}
	frame := &wire.Frame{Kind: &wire.Frame_Topology{Topology: &wire.Topology{Records: []*wire.Signed{signed}, Wants: []Tag{r.Tag}}}}
	if got := hex.EncodeToString(wire.Append(nil, frame)); got != golden {
		t.Fatal(got)
	}
}

func TestDigestKeepsItsValue(t *testing.T) {
	table, neighbour := New(1), &Exchange{Tag: 0xfedcba9876543210}
	table.Put(&Record{Tag: 1, Version: 1}, nil)
	table.Put(&Record{Tag: neighbour.Tag, Version: 7}, nil)
	table.Survey(time.Now(), []*Exchange{neighbour})
	neighbour.Repair()
	if got := table.TakePending(neighbour).GetDigest(); got != 0xeeeeeeeeeeeeeef3 {
		t.Fatalf("%#x", got)
	}
}

func TestLostMemberReturnsOnlyWhenConfirmed(t *testing.T) {
	table, now, neighbour := New(1), time.Now(), &Exchange{Tag: 2}
	put := func(tag Tag, version uint64, links ...Tag) []Change {
		table.Put(&Record{Tag: tag, Incarnation: 1, Version: version, Links: links}, neighbour)
		return table.Survey(now, []*Exchange{neighbour})
	}
	put(1, 1, 2)
	put(2, 1, 1, 3)
	put(3, 1, 2)
	if changes := put(2, 2, 1); len(changes) != 1 || changes[0].Joined {
		t.Fatal(changes)
	}
	if changes := put(2, 3, 1, 3); len(changes) != 0 || table.TakePending(neighbour).Digest == nil {
		t.Fatal(changes)
	}
	table.Receive(now, neighbour, &wire.Topology{Offers: []uint64{3, 1}})
	if changes := table.Survey(now, []*Exchange{neighbour}); len(changes) != 1 || !changes[0].Joined {
		t.Fatal(changes)
	}

	// While a partition is being noticed, one neighbour confirms what another has
	// given up. That confirmation must not last until the partition heals.
	put(2, 4, 1)
	table.Receive(now, neighbour, &wire.Topology{Offers: []uint64{3, 1}})
	table.Survey(now, []*Exchange{neighbour})
	now = now.Add(time.Minute)
	if changes := put(2, 5, 1, 3); len(changes) != 0 {
		t.Fatal(changes)
	}
	table.Receive(now, neighbour, &wire.Topology{Offers: []uint64{3, 1}})
	if changes := table.Survey(now, []*Exchange{neighbour}); len(changes) != 1 || !changes[0].Joined {
		t.Fatal(changes)
	}
}

func TestTableIsBoundedAndKeepsItsMembers(t *testing.T) {
	table, neighbour := New(1), &Exchange{Tag: 2}
	for tag := Tag(1); tag < MaxRecords+100; tag++ {
		table.Put(&Record{Tag: tag, Version: 1}, nil)
		if tag == 2 {
			table.Survey(time.Now(), []*Exchange{neighbour})
		}
	}
	if len(table.entries) != MaxRecords || table.Get(2) == nil {
		t.Fatal(len(table.entries))
	}
	table.Survey(time.Now(), []*Exchange{neighbour})
	table.Survey(time.Now().Add(2*forgetAfter), []*Exchange{neighbour})
	if len(table.entries) != 2 {
		t.Fatal(len(table.entries))
	}
}

func FuzzTopology(f *testing.F) {
	frame, _ := hex.DecodeString(golden)
	f.Add(frame)
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, _ := wire.Read(bufio.NewReader(bytes.NewReader(data)), wire.MaxFrame)
		table, x := New(1), new(Exchange)
		table.Put(&Record{Tag: 1}, nil)
		for _, signed := range frame.GetTopology().GetRecords() {
			if r, _, err := Parse(signed); err == nil && table.Put(r, x) == nil {
				x.Tag = r.Tag
				r.Addrs()
			}
		}
		if frame.GetTopology() != nil {
			table.Receive(time.Now(), x, frame.GetTopology())
		}
		table.Survey(time.Now(), []*Exchange{x})
		table.TakePending(x)
		if len(slices.Collect(table.Members())) > len(table.entries) {
			t.Fatal("a member is counted twice")
		}
	})
}
