package missivetest_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"

	. "github.com/missive/missive/missivetest"
)

func connect(t *testing.T, from, to *Host) (client, server net.Conn) {
	t.Helper()
	ln := must(to.Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer ln.Close()
	client = must(from.DialContext(t.Context(), "tcp", ln.Addr().String()))
	server = must(ln.Accept())
	t.Cleanup(func() { client.Close(); server.Close() })
	return client, server
}

func tcpPair(t *testing.T, l Link) (client, server net.Conn) {
	t.Helper()
	n := NewNetwork(l)
	return connect(t, n.Host(), n.Host())
}

func readFor(c net.Conn, d time.Duration) (string, error) {
	c.SetReadDeadline(time.Now().Add(d))
	buf := make([]byte, 100)
	n, err := c.Read(buf)
	return string(buf[:n]), err
}

// transfer sends size bytes, checks that they arrive, and returns how long it took.
func transfer(t *testing.T, from, to net.Conn, size int) time.Duration {
	t.Helper()
	data, start := make([]byte, size), time.Now()
	rand.Read(data)
	go func() {
		from.Write(data)
		from.(interface{ CloseWrite() error }).CloseWrite()
	}()
	if got, err := io.ReadAll(to); err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %d of %d bytes, or the wrong ones: %v", len(got), size, err)
	}
	return time.Since(start)
}

func TestConnInRealTime(t *testing.T) {
	nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
		c1, c2 = tcpPair(t, Link{Delay: 50 * time.Microsecond})
		return c1, c2, func() { c1.Close(); c2.Close() }, nil
	})
}

func TestDial(t *testing.T) {
	bubble(t, "takes a round trip, accepted or refused", func(t *testing.T) {
		n := NewNetwork(Link{Delay: 20 * ms})
		a, b := n.Host(), n.Host()
		ln := must(b.Listen(t.Context(), "tcp", ":80"))
		start := time.Now()
		c := must(a.DialContext(t.Context(), "tcp", ln.Addr().String()))
		wantEqual(t, "dial", time.Since(start), 40*ms)
		wantEqual(t, "address", must(ln.Accept()).RemoteAddr().String(), c.LocalAddr().String())
		ln.Close()
		start = time.Now()
		_, err := a.DialContext(t.Context(), "tcp", ln.Addr().String())
		wantErr(t, err, syscall.ECONNREFUSED)
		wantEqual(t, "refusal", time.Since(start), 40*ms)
	})
	bubble(t, "goes out of a NAT and not in", func(t *testing.T) {
		n := NewNetwork(Link{Delay: ms})
		nat := n.NAT(FullCone)
		inside, outside := nat.Host(), n.Host()
		client, server := connect(t, inside, outside)
		wantEqual(t, "source", server.RemoteAddr().(*net.TCPAddr).AddrPort().Addr(), nat.IP())
		transfer(t, server, client, 100)

		must(inside.Listen(t.Context(), "tcp", ":80"))
		_, err := outside.DialContext(t.Context(), "tcp", inside.IP().String()+":80")
		wantErr(t, err, syscall.ETIMEDOUT)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = outside.DialContext(ctx, "tcp", nat.IP().String()+":80")
		wantErr(t, err, context.DeadlineExceeded)
	})
}

func TestTCP(t *testing.T) {
	bubble(t, "both ways over a bad link, half closed", func(t *testing.T) {
		a, b := tcpPair(t, Link{Delay: 20 * ms, Jitter: 5 * ms, Loss: 0.2, Repeat: 0.2, Reorder: 0.2, Corrupt: 0.2})
		transfer(t, a, b, 3<<20)
		wantWithin(t, "time with loss", transfer(t, b, a, 100<<10), 60*ms, time.Second)
	})
	bubble(t, "flows share the rate", func(t *testing.T) {
		n := NewNetwork(Link{Delay: 20 * ms, BitsPerSecond: 100e6})
		from, to := n.Host(), n.Host()
		a, b := connect(t, from, to)
		wantWithin(t, "alone", transfer(t, a, b, 5e6), 420*ms, 440*ms)
		a, b = connect(t, from, to)
		c, d := connect(t, from, to)
		other := make(chan time.Duration)
		go func() { other <- transfer(t, c, d, 5e6) }()
		wantWithin(t, "first", transfer(t, a, b, 5e6), 750*ms, 870*ms)
		wantWithin(t, "second", <-other, 750*ms, 870*ms)
	})
	bubble(t, "a slow reader stops the writer, and closing resets", func(t *testing.T) {
		a, b := tcpPair(t, Link{Delay: ms})
		a.SetWriteDeadline(time.Now().Add(time.Minute))
		n, err := a.Write(make([]byte, 4<<20))
		wantErr(t, err, os.ErrDeadlineExceeded)
		wantWithin(t, "buffered", n, 1<<20, 1<<20+128<<10)
		b.Close()
		_, err = readFor(a, time.Second)
		wantErr(t, err, syscall.ECONNRESET)
	})
	bubble(t, "waits out a partition", func(t *testing.T) {
		n := NewNetwork(Link{Delay: ms})
		from, to := n.Host(), n.Host()
		a, b := connect(t, from, to)
		n.Partition(from, to)
		time.AfterFunc(time.Minute, func() { n.Heal(from, to) })
		wantWithin(t, "took", transfer(t, a, b, 2<<20), time.Minute, time.Minute+time.Second)
	})
	bubble(t, "a killed host is silent, then resets", func(t *testing.T) {
		n := NewNetwork(Link{Delay: ms})
		from, to := n.Host(), n.Host()
		a, b := connect(t, from, to)
		to.Kill()
		must(b.Write([]byte("from the grave")))
		b.Close()
		must(a.Write([]byte("hello?")))
		_, err := readFor(a, time.Minute)
		wantErr(t, err, os.ErrDeadlineExceeded)

		dialled := make(chan error)
		go func() {
			_, err := from.DialContext(t.Context(), "tcp", b.LocalAddr().String())
			dialled <- err
		}()
		time.Sleep(time.Second)
		must(to.Listen(t.Context(), "tcp", b.LocalAddr().String()))
		_, err = readFor(a, time.Second)
		wantErr(t, err, syscall.ECONNRESET)
		wantErr(t, <-dialled, nil)
	})
	bubble(t, "the filter sees its bytes", func(t *testing.T) {
		n := NewNetwork(Link{})
		a, b := connect(t, n.Host(), n.Host())
		var seen Packet
		n.SetFilter(func(p Packet) bool { seen = p; return false })
		must(a.Write([]byte("hello")))
		synctest.Wait()
		wantEqual(t, "read", must(readFor(b, time.Second)), "hello")
		wantEqual(t, "seen", string(seen.Data), "hello")
		wantEqual(t, "as TCP", seen.TCP, true)
		wantEqual(t, "from", seen.From.String(), a.LocalAddr().String())
	})
}
