package parity

import (
	"io"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-multistream"
)

var streamCases = []testCase{{
	name: "CloseWrite ends one direction", methods: "Stream.Read Stream.Write Stream.CloseWrite", alsoQUIC: true,
	steps: eachEnd(func(w *world, near, far network.Stream) {
		w.must("Write", write(near, "question"))
		w.must("CloseWrite", near.CloseWrite())
		w.expect("CloseWrite again", near.CloseWrite(), nil)
		w.expect("Write afterwards", write(near, "more"), aFailure)
		w.expect("far reads", readAll(far), "question")
		w.expect("far reads again", read(far), io.EOF)
		w.must("far writes", write(far, "answer"))
		w.must("far closes", far.Close())
		w.expect("near reads", readAll(near), "answer")
	}),
}, {
	name: "CloseRead leaves writing open", methods: "Stream.CloseRead", alsoQUIC: true,
	steps: eachEnd(func(w *world, near, far network.Stream) {
		w.must("CloseRead", near.CloseRead())
		w.expect("Read afterwards", read(near), network.ErrReset)
		w.must("Write", write(near, "still"))
		w.must("CloseWrite", near.CloseWrite())
		w.expect("far reads", readAll(far), "still")
	}),
}, {
	name: "Close delivers what was written", methods: "Stream.Close", alsoQUIC: true,
	steps: eachEnd(func(w *world, near, far network.Stream) {
		w.must("Write", write(near, "last words"))
		w.must("Close", near.Close())
		w.expect("Close again", near.Close(), nil)
		w.expect("Read afterwards", read(near), network.ErrReset)
		w.expect("Write afterwards", write(near, "more"), aFailure)
		w.expect("far reads", readAll(far), "last words")
	}),
}, {
	name: "one Write of more than a window arrives whole", alsoQUIC: true,
	steps: eachEnd(func(w *world, near, far network.Stream) {
		text := strings.Repeat("0123456789", 60_000)
		written := make(chan any, 1)
		go func() {
			defer near.Close()
			written <- valueOf(io.WriteString(near, text))
		}()
		w.expect("far reads the same", readAll(far) == text, true)
		w.expect("Write", <-written, len(text))
	}),
}, {
	name: "Reset", methods: "Stream.Reset", alsoQUIC: true,
	steps: eachEnd(func(w *world, near, far network.Stream) {
		w.must("Reset", near.Reset())
		w.expectReset(near, far, 0)
		w.expect("Reset again", near.Reset(), nil)
	}),
}, {
	name: "ResetWithError carries its code", methods: "Stream.ResetWithError", alsoQUIC: true,
	steps: eachEnd(func(w *world, near, far network.Stream) {
		w.must("ResetWithError", near.ResetWithError(42))
		near.Close() // as a deferred one would
		w.expectReset(near, far, 42)
	}),
}, {
	name: "a reset after CloseWrite stops the peer's writing", alsoQUIC: true,
	steps: eachEnd(func(w *world, near, far network.Stream) {
		w.must("CloseWrite", near.CloseWrite())
		w.expect("far reads", read(far), io.EOF)
		w.must("ResetWithError", near.ResetWithError(network.StreamRateLimited))
		w.await("far writes", func() any { return write(far, "x") }, resetBy(remote, network.StreamRateLimited))
	}),
}, {
	name: "a handler resets before it reads", alsoQUIC: true,
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			b.SetStreamHandler(echoID, func(s network.Stream) { s.ResetWithError(42) })
			w.connect(a, b)
			w.expect("the caller's error", echo(w.ctx(), a, b.ID(), echoID), resetBy(remote, 42))
		})
	},
}, {
	name: "Reset and CloseRead end a Read that waits", alsoQUIC: true,
	steps: func(w *world) {
		h, p := w.pair(options{})
		for name, end := range map[string]func(network.Stream) error{"Reset": network.Stream.Reset, "CloseRead": network.Stream.CloseRead} {
			s, _ := w.stream(h, p)
			result := make(chan error, 1)
			go func() { result <- read(s) }()
			w.must("another stream meanwhile", echo(w.ctx(), h, p.ID(), echoID))
			w.must(name, end(s))
			w.expect("the Read after "+name, <-result, network.ErrReset)
		}
	},
}, {
	name: "a read deadline can be lifted", methods: "Stream.SetReadDeadline Stream.SetDeadline", alsoQUIC: true,
	steps: eachEnd(func(w *world, near, far network.Stream) {
		w.must("SetReadDeadline", near.SetReadDeadline(time.Now().Add(2*time.Millisecond)))
		w.expect("Read", read(near), aTimeout)
		w.expect("Write meanwhile", write(near, "x"), nil)
		w.must("SetDeadline", near.SetDeadline(time.Now().Add(-time.Second)))
		w.expect("Read past the deadline", read(near), aTimeout)
		w.must("far writes", write(far, "late"))
		w.must("far closes", far.CloseWrite())
		w.expect("Read with a new deadline", readAll(bounded(near)), "late")
	}),
}, {
	name: "a write deadline ends a Write that the peer does not read", methods: "Stream.SetWriteDeadline", alsoQUIC: true,
	steps: func(w *world) {
		near, far := w.stream(w.pair(options{}))
		w.must("SetWriteDeadline", near.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
		var written int
		var err error
		for block := make([]byte, 64<<10); err == nil && written < 64<<20; {
			var n int
			n, err = near.Write(block)
			written += n
		}
		w.expect("Write", err, aTimeout)
		w.must("CloseWrite", bounded(near).CloseWrite())
		w.expect("far reads what Write counted", valueOf(io.Copy(io.Discard, far)), written)
	},
}, {
	name: "what a stream says of itself", methods: "Stream.ID Stream.Stat Stream.Conn Conn.GetStreams", alsoQUIC: true,
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			atA, atB := w.connect(a, b)
			before := time.Now()
			outbound, inbound := w.stream(a, b)
			other, _ := w.stream(a, b)
			w.expect("directions", []network.Direction{outbound.Stat().Direction, inbound.Stat().Direction}, list{"Outbound", "Inbound"})
			w.expect("Opened is just now", since(before, outbound.Stat().Opened) && since(before, inbound.Stat().Opened), true)
			w.expect("Conn is the network's", outbound.Conn() == atA && inbound.Conn() == atB, true)
			w.expect("ids differ", outbound.ID() != other.ID(), true)
			w.expect("a's GetStreams", heldStreams(atA), setOf(list{outbound.ID(), other.ID()}))
			w.expect("b's GetStreams has it", slices.Contains(heldStreams(atB), inbound.ID()), true)
			w.await("NumStreams", func() any { return []int{atA.Stat().NumStreams, atB.Stat().NumStreams} }, []int{2, 2})
			outbound.Close()
			other.Reset()
			w.expect("GetStreams after Close and Reset", heldStreams(atA), list{})
			w.await("NumStreams after Close and Reset", func() any { return atA.Stat().NumStreams }, 0)
		})
	},
}, {
	name: "Conn.NewStream and then multistream", methods: "Conn.NewStream Stream.SetProtocol", alsoQUIC: true,
	steps: func(w *world) {
		w.eachWay(func(a, b host.Host) {
			conn, _ := w.connect(a, b)
			s, err := conn.NewStream(w.ctx())
			w.must("NewStream", err)
			w.expect("Protocol at first", s.Protocol(), "")
			w.must("SetProtocol", s.SetProtocol(echoID))
			w.expect("Protocol", s.Protocol(), echoID)
			w.must("SelectProtoOrFail", multistream.SelectProtoOrFail(echoID, bounded(s)))
			w.expect("the echo", echoOn(s), nil)
		})
	},
}, {
	name: "Network.NewStream dials and then multistream", methods: "Network.NewStream", alsoQUIC: true,
	steps: func(w *world) {
		h, p := w.host(options{}), w.peer(options{})
		introduce(h, p)
		open := func() network.Stream {
			s, err := h.Network().NewStream(w.ctx(), p.ID())
			w.must("NewStream", err)
			w.Cleanup(func() { s.Reset() })
			return bounded(s)
		}
		w.expect("a protocol that is not served", multistream.SelectProtoOrFail(heldID, open()), errNotSupported)
		s := open()
		w.expect("the second of two", valueOf(multistream.SelectOneOf(list{"/absent", string(echoID)}, s)), echoID)
		w.expect("its echo", echoOn(s), nil)
		lazy := multistream.NewMSSelect(open(), echoID)
		w.must("a lazy Write", errOf(io.WriteString(lazy, "hello")))
		w.expect("a lazy Read", valueOf(io.ReadFull(lazy, make([]byte, 5))), 5)
	},
}}

// eachEnd runs steps four times: near is each end of a stream that each host has opened.
func eachEnd(steps func(w *world, near, far network.Stream)) func(*world) {
	return func(w *world) {
		h, p := w.pair(options{})
		for _, opener := range []struct {
			name     string
			from, to host.Host
		}{{"host", h, p}, {"peer", p, h}} {
			w.stage = "the " + opener.name + " opens and is near: "
			near, far := w.stream(opener.from, opener.to)
			steps(w, near, far)
			w.stage = "the " + opener.name + " opens and is far: "
			far, near = w.stream(opener.from, opener.to)
			steps(w, near, far)
		}
	}
}

const local, remote = false, true

func resetBy(isRemote bool, code network.StreamErrorCode) allOf {
	return allOf{network.ErrReset, errorAs[*network.StreamError](), &network.StreamError{Remote: isRemote, ErrorCode: code}}
}

func (w *world) expectReset(near, far network.Stream, code network.StreamErrorCode) {
	w.Helper()
	w.expect("near reads", read(near), resetBy(local, code))
	w.expect("near writes", write(near, "x"), resetBy(local, code))
	w.expect("far reads", read(far), resetBy(remote, code))
	w.await("far writes", func() any { return write(far, "x") }, resetBy(remote, code))
}

func since(start, t time.Time) bool { return !t.Before(start) && !t.After(time.Now()) }

func heldStreams(c network.Conn) list {
	var ids list
	for _, s := range c.GetStreams() {
		if s.Protocol() == heldID {
			ids = append(ids, s.ID())
		}
	}
	return setOf(ids)
}
