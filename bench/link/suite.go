package link

import (
	"context"
	"slices"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/stack"
	"github.com/missive/missive/bench/internal/trial"
	"github.com/missive/missive/missivetest"
)

// The peers, by the names that -peers matches.
const (
	missiveUDP        = "missive-udp"
	missiveTCP        = "missive-tcp"
	missiveRedundant  = "missive-redundant"
	missiveReplaySafe = "missive-replaysafe"
	quicGo            = "quic-go"
	kcpTurbo          = "kcp-go-turbo-512"
	kcpTurboWide      = "kcp-go-turbo-2048"
	kcpCC             = "kcp-go-cc"
	missiveTunnel     = "missive-tunnel"
	quicDatagrams     = "quic-go-datagrams"
	libp2pQUIC        = "libp2p-quic"
)

var kcpPeers = []string{kcpTurbo, kcpTurboWide, kcpCC}

var stacks = map[string]func(ctx context.Context, from, to *missivetest.Host, r receiver) (flow, error){
	missiveUDP:        missiveStack{listen: udpAddr, onRequest: []missive.Option{missive.Urgent}}.open,
	missiveTCP:        missiveStack{listen: tcpAddr}.open,
	missiveRedundant:  missiveStack{listen: udpAddr, onSend: []missive.Option{missive.Redundant}}.open,
	missiveReplaySafe: missiveStack{listen: udpAddr, onRequest: []missive.Option{missive.ReplaySafe}}.open,
	quicGo:            openQUIC,

	// No one window suits turbo mode on both links. The link and its buffer hold 675
	// packets: a window within that is best with no loss, and a far wider one with loss.
	kcpTurbo:     kcpStack{stack.KCP{SendWindow: 512}}.open,
	kcpTurboWide: kcpStack{stack.KCP{SendWindow: 2048}}.open,
	kcpCC:        kcpStack{stack.KCP{SendWindow: 512, CongestionControl: true}}.open,
}

// Suite returns the comparisons and their targets.
func Suite(virtual Clock) trial.Suite {
	const third = bitsPerSecond / 1e6 / 3
	clean, lossy := newLink(bitsPerSecond, roundTrip, 0), newLink(bitsPerSecond, roundTrip, 0.02)
	both := []string{missiveUDP, quicGo}
	senders := slices.Concat(both, kcpPeers)
	sharers := []string{missiveUDP, quicGo, kcpTurbo, kcpCC}
	return trial.Suite{
		Works: []trial.Work{{
			Name: "bulk-clean", Peers: senders, Run: virtual.scene(clean, bulk),
			Measures: bulks("bulk-clean", "with no loss"),
		}, {
			Name: "bulk-lossy", Peers: senders, Run: virtual.scene(lossy, bulk),
			Measures: bulks("bulk-lossy", "at 2% loss"),
		}, LongLink(virtual), {
			Name: "share-first", Peers: sharers, Run: virtual.scene(clean, share(true)),
			Measures: shares("share-first", "Joined by a quic-go flow"),
		}, {
			Name: "share-second", Peers: sharers, Run: virtual.scene(clean, share(false)),
			Measures: shares("share-second", "Joining a quic-go flow"),
		}, {
			Name: "delay", Peers: []string{missiveRedundant, missiveUDP, quicGo, kcpTurbo}, Run: virtual.scene(lossy, delay),
			Measures: []report.Measure{
				{Name: "delay", Title: "p99 delay of 200 small messages a second at 2% loss", Unit: "ms", LowerIsBetter: true},
			},
		}, {
			Name: "tunnel", Peers: []string{quicDatagrams, missiveTunnel, libp2pQUIC}, Run: virtual.scene(lossy, tunnelled),
			Measures: []report.Measure{
				{Name: "tunnel", Title: "p99 delay of 200 tunnelled UDP packets a second at 2% loss", Unit: "ms", LowerIsBetter: true},
				{Name: "tunnel-delivered", Title: "How many of those packets arrive", Unit: "%", Minor: true},
			},
		}, {
			Name: "urgent", Peers: both, Run: virtual.scene(clean, urgent),
			Measures: []report.Measure{
				{Name: "urgent", Title: "p99 of an urgent request beside a bulk transfer", Unit: "ms", LowerIsBetter: true},
				{Name: "idle-request", Title: "The same request on the idle link", Unit: "ms", LowerIsBetter: true, Minor: true},
				{Name: "urgent-bulk", Title: "The transfer's goodput beside the requests", Unit: "Mbit/s", Minor: true},
			},
		}, {
			Name: "first-reply", Peers: []string{missiveUDP, missiveTCP, missiveReplaySafe, quicGo}, MaxRuns: 1,
			Run:      virtual.scene(clean, firstReply),
			Measures: []report.Measure{{Name: "first-reply", Title: "First reply on a new connection", Unit: "round trips", LowerIsBetter: true}},
		}},
		Targets: []report.Target{
			{Measure: "bulk-clean", Peer: missiveUDP, Against: quicGo, AtLeast: 0.9},
			{Measure: "bulk-lossy", Peer: missiveUDP, Against: quicGo, AtLeast: 20},
			LongLinkTarget,
			{Measure: "share-first", Peer: missiveUDP, AtLeast: third},
			{Measure: "share-first-rival", Peer: missiveUDP, AtLeast: third},
			{Measure: "share-second", Peer: missiveUDP, AtLeast: third},
			{Measure: "share-second-rival", Peer: missiveUDP, AtLeast: third},
			{Measure: "delay", Peer: missiveRedundant, Against: quicGo, AtMost: 0.5},
			{Measure: "tunnel", Peer: missiveTunnel, Against: libp2pQUIC, AtMost: 0.5},
			{Measure: "tunnel-delivered", Peer: missiveTunnel, AtLeast: 97},
			{Measure: "urgent", Peer: missiveUDP, AgainstMeasure: "idle-request", AtMost: 2.5},
			{Measure: "first-reply", Peer: missiveUDP, AtMost: 2},
			{Measure: "first-reply", Peer: missiveTCP, AtMost: 3},
			{Measure: "first-reply", Peer: missiveReplaySafe, AtMost: 1},
		},
		References: []string{quicGo, quicDatagrams, libp2pQUIC},
	}
}

// LongLink is one stream on a fast, long link, whose window must grow to 12.5 MB.
func LongLink(virtual Clock) trial.Work {
	const name = "long-link"
	return trial.Work{
		Name: name, Peers: []string{missiveUDP, quicGo}, MaxRuns: 1,
		Run:      virtual.scene(newLink(1e9, 100*time.Millisecond, 0), rampedBulk),
		Measures: []report.Measure{{Name: name, Title: "One stream on a simulated 1 Gbit/s with a 100 ms round trip", Unit: "Mbit/s"}},
	}
}

// LongLinkTarget is the target for [LongLink].
var LongLinkTarget = report.Target{Measure: "long-link", Peer: missiveUDP, AtLeast: 800}

func bulks(name, condition string) []report.Measure {
	return []report.Measure{
		{Name: name, Title: "Bulk goodput " + condition, Unit: "Mbit/s"},
		{Name: name + "-wire", Title: "Bytes on the wire for each byte delivered " + condition, Unit: "bytes", LowerIsBetter: true, Minor: true},
	}
}

func shares(name, title string) []report.Measure {
	return []report.Measure{
		{Name: name, Title: title + ": what the peer keeps", Unit: "Mbit/s"},
		{Name: name + "-rival", Title: title + ": what that flow keeps", Unit: "Mbit/s"},
	}
}
