package missive_test

// Fuzz targets for the decoders that only a whole node reaches. Each fails if an input
// makes a node panic, hang, or stop serving others.

import (
	"io"
	"log/slog"
	"testing"
	"time"

	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/pb"
)

// failing is a log's writer. A node logs the panics that it recovers from as errors.
type failing struct{ *testing.T }

func (t failing) Write(line []byte) (int, error) {
	t.Errorf("%s", line)
	return len(line), nil
}

func fuzzPair(t *testing.T, feed func(*pair)) {
	simulate(t, "tcp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		feed(p)
		p.ask()
	}, func(alice, bob *missive.Config) {
		log := slog.New(slog.NewTextHandler(failing{t}, &slog.HandlerOptions{Level: slog.LevelError}))
		alice.Logger, bob.Logger, bob.ServeRelay, bob.ServePerf = log, log, new(missive.RelayLimits), true
	})
}

func FuzzConnectionOpening(f *testing.F) {
	const header = "\x13/multistream/1.0.0\n"
	for _, seed := range []string{header + "\x07/noise\n\x00\x20", header + "\x03ls\n\x07/other\n", header + "\xff\xff\x03", "\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzPair(t, func(p *pair) {
			target, err := manet.ToNetAddr(p.to.Multiaddrs()[0])
			must(p, err)
			conn, err := p.net.Host().DialContext(p.ctx, "tcp", target.String())
			must(p, err)
			defer conn.Close()
			conn.Write(data)
			conn.SetDeadline(time.Now().Add(time.Minute))
			start := time.Now()
			io.Copy(io.Discard, conn)
			if time.Since(start) > 11*time.Second {
				p.Error("the connection was kept")
			}
		})
	})
}

func FuzzSingleStreamAnswer(f *testing.F) {
	const ok = "\x02\x18\x01"
	header := string(delimited(encoded(&pb.StreamHeader{Protocol: byName(proto), IsResponse: new(true)})))
	for _, seed := range []string{ok + header + "\x02hi\x00\x00", ok + "\x00", ok + "\x01\xff", ok + header[:5]} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzzPair(t, func(p *pair) {
			to, accept := p.scriptListens()
			go func() { accept().conn.Write(data) }()
			s, err := p.alice.OpenSingleStream(p.ctx, to, missive.Offer{Protocol: proto})
			must(p, err)
			s.SetDeadline(time.Now().Add(time.Minute))
			io.Copy(io.Discard, s)
			must(p, s.Close())
			time.Sleep(time.Minute)
		})
	})
}

func FuzzBuiltInProtocols(f *testing.F) {
	protocols := []string{wire.RelayHop, wire.RelayStop, wire.Punch, wire.IdentifyPush, wire.Ping, wire.Perf}
	const peer = "\x12\x05\x0a\x03\x00\x01x"
	for i, seed := range []string{
		"\x09\x08\x01" + peer, "\x09\x08\x00" + peer, "\x0c\x08\x64\x12\x08\x04\x7f\x00\x00\x01\x06\x00\x01\x03\x08\xac\x02",
		"\x03\x32\x01x", "not 32 bytes", "\x00\x00\x00\x00\x00\x00\x00\x09upload",
	} {
		f.Add(uint8(i), []byte(seed))
	}
	f.Add(uint8(0), []byte("\x02\x08\x00"))
	f.Fuzz(func(t *testing.T, protocol uint8, data []byte) {
		fuzzPair(t, func(p *pair) {
			s, err := p.alice.OpenStream(p.ctx, p.to, protocols[int(protocol)%len(protocols)])
			must(p, err)
			s.SetDeadline(time.Now().Add(time.Minute))
			s.Write(data)
			s.CloseWrite()
			io.CopyN(io.Discard, s, 1<<16)
			must(p, s.Reset())
		})
	})
}
