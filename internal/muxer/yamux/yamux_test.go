package yamux_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/internal/muxer"
	"github.com/missive/missive/internal/muxer/yamux"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// onYamux runs test with both ends of a stream, on a slow link.
func onYamux(t *testing.T, test func(t *testing.T, client, server route.Muxer, out, in route.Stream)) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: 20 * time.Millisecond, BitsPerSecond: 8e6})
		l := must(network.Host().Listen(t.Context(), "tcp", "127.0.0.1:0"))
		defer l.Close()
		client := must(yamux.New(must(network.Host().DialContext(t.Context(), "tcp", l.Addr().String())), route.NewLiveness(), true, yamux.Limits{}))
		defer client.Close()
		server := must(yamux.New(must(l.Accept()), route.NewLiveness(), false, yamux.Limits{}))
		defer server.Close()
		out := must(client.OpenStream(t.Context()))
		test(t, client, server, out, must(server.AcceptStream()))
	})
}

func TestFlushFollowsTheData(t *testing.T) {
	onYamux(t, func(t *testing.T, client, _ route.Muxer, out, in route.Stream) {
		data := bytes.Repeat([]byte("x"), 200<<10)
		for piece := range slices.Chunk(data, 4<<10) {
			must(out.Write(piece))
		}
		out.Close()
		if err := muxer.Flush(t.Context(), out); err != nil {
			t.Fatal(err)
		}
		client.Close()
		if got := must(io.ReadAll(in)); !bytes.Equal(got, data) {
			t.Fatalf("%d bytes of %d arrived", len(got), len(data))
		}
	})
}

func TestFlushReportsAReset(t *testing.T) {
	onYamux(t, func(t *testing.T, _, _ route.Muxer, out, in route.Stream) {
		in.Reset()
		must(out.Write([]byte("into the void")))
		if err := muxer.Flush(t.Context(), out); !errors.Is(err, fault.ErrReset) || muxer.ResetContext(out).Err() == nil {
			t.Fatal(err)
		}
	})
}

func TestCloseStopsTheWriter(t *testing.T) {
	onYamux(t, func(t *testing.T, _, _ route.Muxer, out, in route.Stream) {
		in.Close()
		if _, err := out.Write(make([]byte, 1<<20)); !errors.Is(err, fault.ErrReset) {
			t.Fatal(err)
		}
		if _, err := in.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
			t.Fatal(err)
		}
	})
}

func TestCloseWithErrorNamesTheCause(t *testing.T) {
	onYamux(t, func(t *testing.T, client, server route.Muxer, out, _ route.Stream) {
		muxer.CloseWithError(server, fault.ErrNotAdmitted)
		_, read := out.Read(make([]byte, 1))
		_, ping := client.Ping(context.Background())
		for _, err := range []error{read, ping} {
			if !errors.Is(err, fault.ErrNotAdmitted) || !errors.Is(err, route.ErrPeerClosed) {
				t.Error(err)
			}
		}
	})
}

// A mute connection fails every write, and is slow to read.
type mute struct{ net.Conn }

var errMute = errors.New("cannot write")

func (mute) Write([]byte) (int, error) { return 0, errMute }

func (m mute) Read(b []byte) (int, error) {
	time.Sleep(10 * time.Millisecond)
	return m.Conn.Read(b)
}

func TestAFailedWriteDoesNotDiscardWhatHasArrived(t *testing.T) {
	goAway := []byte{0, 3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 42}
	for name, test := range map[string]struct {
		arrived []byte
		want    error
	}{"a close code": {goAway, fault.PeerClosed(42)}, "nothing": {nil, errMute}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				near, far := net.Pipe()
				defer far.Close()
				go far.Write(test.arrived)
				start := time.Now()
				client := must(yamux.New(mute{near}, route.NewLiveness(), true, yamux.Limits{}))
				defer client.Close()
				_, _ = client.OpenStream(t.Context())
				_, err := client.AcceptStream()
				if err == nil || !strings.HasSuffix(err.Error(), test.want.Error()) || time.Since(start) > 2*time.Second {
					t.Fatalf("after %v: %v", time.Since(start), err)
				}
			})
		})
	}
}

// A picky connection fails the writes that end with "lost", and no others.
type picky struct{ net.Conn }

func (p picky) Write(b []byte) (int, error) {
	if bytes.HasSuffix(b, []byte("lost")) {
		return 0, errMute
	}
	return p.Conn.Write(b)
}

func TestFlushFailsAfterAFailedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		client := must(yamux.New(picky{near}, route.NewLiveness(), true, yamux.Limits{}))
		defer client.Close()
		server := must(yamux.New(far, route.NewLiveness(), false, yamux.Limits{}))
		defer server.Close()
		out := must(client.OpenStream(t.Context()))
		must(out.Write([]byte("lost")))
		if err := muxer.Flush(t.Context(), out); !errors.Is(err, errMute) {
			t.Fatalf("Flush returned %v", err)
		}
	})
}
