package interop_test

import (
	"io"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

// BenchmarkTowardsGoLibp2p compares Missive and go-libp2p as clients of one go-libp2p host.
func BenchmarkTowardsGoLibp2p(b *testing.B) {
	for name, listen := range map[string]string{"tcp": onTCP, "quic": onQUIC} {
		ctx, unlimited := b.Context(), libp2p.ResourceManager(&network.NullResourceManager{})
		server := newHost(b, libp2p.ListenAddrStrings(listen), onlyNoise, unlimited)
		serveFrames(server, "/echo", echoFrame)
		server.SetStreamHandler("/sink", func(s network.Stream) { io.Copy(io.Discard, s); s.Close() })
		n, to := newNode(b, missive.Config{}), addrOf(server)
		h := newHost(b, libp2p.ListenAddrStrings(listen), onlyNoise, unlimited)
		check(b, n.Connect(ctx, to))
		check(b, h.Connect(ctx, peer.AddrInfo{ID: server.ID(), Addrs: to.Multiaddrs()}))

		small, block := make([]byte, 64), make([]byte, 64<<10)
		repeat := func(what string, size int, do func()) {
			b.Run(name+"/"+what, func(b *testing.B) {
				for b.SetBytes(int64(size)); b.Loop(); {
					do()
				}
			})
		}
		ours, theirs := must(n.OpenStream(ctx, to, "/sink")), must(h.NewStream(ctx, server.ID(), "/sink"))
		repeat("request/missive", len(small), func() { must(n.Request(ctx, to, "/echo", small)) })
		repeat("request/libp2p", len(small), func() { must(ask(ctx, h, server.ID(), "/echo", small)) })
		repeat("send/missive", len(small), func() { must(0, n.Send(ctx, to, "/sink", small)) })
		repeat("send/libp2p", len(small), func() { must(theirs.Write(frame(small))) })
		repeat("stream/missive", len(block), func() { must(ours.Write(block)) })
		repeat("stream/libp2p", len(block), func() { must(theirs.Write(block)) })
	}
}
