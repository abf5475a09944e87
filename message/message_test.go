package message_test

import (
	"fmt"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
)

func Example() {
	hops := message.NewKey[uint8]("hops")
	var connection message.Context
	connection.SetProvided(message.Reliable | message.Ordered)
	hops.Set(&connection, 1)

	m := message.New([]byte("body"))
	m.Context().Inherit(&connection)
	copy(m.Push(5), "head ")
	fmt.Println(string(m.Data()), "-", m.Context().Provided())
	fmt.Println(hops.Get(m.Context()))
	// Output:
	// head body - reliable, ordered
	// 1 true
}

func TestContextsInherit(t *testing.T) {
	key, twin := message.NewKey[string]("k"), message.NewKey[string]("k")
	var transport, conn message.Context
	transport.SetMTU(1000)
	transport.SetProvided(message.Encrypted)
	key.Set(&transport, "transport")
	conn.Inherit(&transport)
	conn.SetSource(ma.StringCast("/ip4/192.0.2.1"))
	m := message.New(nil)
	c := m.Context()
	c.Inherit(&conn)
	if v, _ := key.Get(c); v != "transport" || c.MTU() != 1000 || c.Source() == nil || c.Destination() != nil || c.Provided() != message.Encrypted {
		t.Errorf("inherited %q, %d, %v, %v", v, c.MTU(), c.Source(), c.Provided())
	}
	c.SetProvided(0)
	key.Set(c, "old")
	key.Set(c, "own")
	clone := m.Clone()
	m.Reset(nil)
	own, _ := key.Get(clone.Context())
	shared, _ := key.Get(&conn)
	if _, confused := twin.Get(clone.Context()); own != "own" || shared != "transport" || confused || clone.Context().Provided() != 0 {
		t.Errorf("own %q, shared %q, confused %v", own, shared, confused)
	}
	if _, left := key.Get(c); left || c.MTU() != message.Unlimited {
		t.Error("Reset left something behind")
	}
}

func TestHeaders(t *testing.T) {
	body := []byte("x")
	m := message.New(body)
	want := "x"
	for i := range 100 { // more than the first room holds
		header := fmt.Sprintf("%02d", i)
		copy(m.Push(2), header)
		want = header + want
	}
	if string(m.AppendTo(nil)) != want || &m.Body()[0] != &body[0] {
		t.Fatalf("got %q", m.AppendTo(nil))
	}
	if _, ok := m.Pop(len(want) + 1); ok || m.Len() != len(want) {
		t.Error("pulled more than there was")
	}
	if header, ok := m.Pop(2); !ok || string(header) != "99" || string(m.Data()) != want[2:] {
		t.Errorf("pulled %q", header)
	}
}
