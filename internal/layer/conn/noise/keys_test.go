package noise

import (
	"encoding/binary"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/udp"
)

// An end is one side of a connection that has only this layer.
type end struct {
	net.Conn
	stage *datagram
}

func (e *end) locked(do func(*datagram)) {
	e.stage.hop.Conn().Lock()
	defer e.stage.hop.Conn().Unlock()
	do(e.stage)
}

func connect(t *testing.T) (dialer, listener *end) {
	ends := make(chan *end, 2)
	ready := func(c *route.Chain) error {
		ends <- &end{stage: c.Top().(*datagram), Conn: c.Pipe()}
		return nil
	}
	var routers [2]*route.Router
	for i := range routers {
		key, _, _ := crypto.GenerateEd25519Key(nil)
		id, err := NewIdentity(key, true)
		if err == nil {
			routers[i], err = route.New(route.Config{Transports: []route.Transport{udp.New(udp.Config{})}, Layers: []route.Layer{Datagram(id)}})
		}
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = routers[i].Close() })
	}
	need := route.Need{Props: message.Encrypted}
	addr, err := routers[0].Listen(ma.StringCast("/ip4/127.0.0.1/udp/0"), need, ready)
	if err == nil {
		_, err = routers[1].Dial(t.Context(), []ma.Multiaddr{addr}, need, ready)
	}
	if err != nil {
		t.Fatal(err)
	}
	dialer, listener = <-ends, <-ends
	if listener.stage.dialing() {
		dialer, listener = listener, dialer
	}
	return dialer, listener
}

// pass sends a byte from one end to the other.
func pass(from, to *end) error {
	if _, err := from.Write([]byte{1}); err != nil {
		return err
	}
	to.SetReadDeadline(time.Now().Add(10 * time.Second))
	_, err := to.Read(make([]byte, 1))
	return err
}

func TestForgedPacketsCountAcrossKeys(t *testing.T) {
	for useAES, limit := range map[bool]uint64{true: 1 << 52, false: 1 << 36} { // RFC 9001, 6.6
		dialer, listener := connect(t)
		forge := func() (err error) {
			listener.locked(func(d *datagram) {
				packet := make([]byte, sealedFixed+tagSize)
				packet[0] = sealed
				binary.BigEndian.PutUint64(packet[1:], d.localID)
				binary.BigEndian.PutUint64(packet[1+idSize:], d.in.epoch<<epochBits)
				err = d.Up(message.New(packet))
			})
			return err
		}
		var secret [keySize]byte
		dialer.locked(func(d *datagram) { d.out.key = newKey(secret, useAES) })
		listener.locked(func(d *datagram) { d.in.current.key, d.in.forged = newKey(secret, useAES), limit-2 })
		if err := errors.Join(forge(), pass(dialer, listener)); err != nil {
			t.Fatalf("below the limit: %v", err)
		}
		dialer.locked(func(d *datagram) { d.out.counter = 1 << epochBits })
		if err := errors.Join(pass(dialer, listener), forge()); err != nil {
			t.Fatalf("at the limit: %v", err)
		}
		if err := forge(); !errors.Is(err, route.ErrLimit) || !strings.Contains(err.Error(), "failed authentication") {
			t.Errorf("past the limit: %v", err)
		}
	}
}

func TestASkipAsTheKeyChangesLeavesAGap(t *testing.T) {
	dialer, _ := connect(t)
	for _, skipped := range []uint64{1<<epochBits - 1, 2 << epochBits} {
		dialer.locked(func(d *datagram) {
			d.out.counter = skipped
			d.SkipNonce()
			if _, counter := d.out.next(d.hop.Now(), 0); counter != skipped+1 {
				t.Errorf("%#x follows a skip of %#x", counter, skipped)
			}
		})
	}
}
