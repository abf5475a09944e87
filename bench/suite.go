package main

import (
	"slices"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/stack"
	"github.com/missive/missive/bench/internal/trial"
	"github.com/missive/missive/bench/link"
	"github.com/missive/missive/transport/udp"
)

// The peers, by the names that -peers matches.
const (
	missiveUDP     = "missive-udp"
	missiveTCP     = "missive-tcp"
	missiveUDPSend = "missive-udp-send"
	missiveTCPSend = "missive-tcp-send"
	missive1452    = "missive-udp-1452"
	missiveNoGRO   = "missive-udp-nogro"
	plainTCP       = "libp2p-tcp-plain"
	bufferedTCP    = "libp2p-tcp-bufio"
	tunedTCP       = "libp2p-tcp-tuned"
	plainNoise     = "libp2p-noise-plain"
	plainQUIC      = "libp2p-quic-plain"
	tunedQUIC      = "libp2p-quic-tuned"
	quicDatagrams  = "quic-go-datagrams"
	kcp            = "kcp-go"
	grpc           = "grpc"
	nats           = "nats"
	floorTCP       = "floor-tcp"
	floorTLS       = "floor-tls"
	floorUDP       = "floor-udp"
	floorGSO       = "floor-udp-gso"
	floorGRO       = "floor-udp-gso-gro"
)

var stacks = map[string]stack.Stack{
	missiveUDP:     stack.Missive{},
	missiveTCP:     stack.Missive{TCP: true},
	missiveUDPSend: stack.Missive{NodeSend: true},
	missiveTCPSend: stack.Missive{NodeSend: true, TCP: true},
	missiveNoGRO:   stack.Missive{UDP: udp.Config{MTU: 1452, NoGRO: true}},
	missive1452:    stack.Missive{UDP: udp.Config{MTU: 1452}},
	plainTCP:       stack.Libp2p{},
	bufferedTCP:    stack.Libp2p{Tuning: stack.Buffered},
	tunedTCP:       stack.Libp2p{Tuning: stack.Tuned},
	plainNoise:     stack.Libp2p{Noise: true},
	plainQUIC:      stack.Libp2p{QUIC: true},
	tunedQUIC:      stack.Libp2p{QUIC: true, Tuning: stack.Tuned},
	quicDatagrams:  stack.QUICDatagrams{},
	kcp:            stack.KCP{SendWindow: 1024},
	grpc:           stack.GRPC{},
	nats:           stack.NATS{},
	floorTLS:       stack.TCPFloor{TLS: true},
	floorUDP:       stack.UDPFloor{},
	floorGSO:       stack.PackedFloor{},
	floorGRO:       stack.PackedFloor{GRO: true},
}

func suite() trial.Suite {
	// Peers that a target compares stand close together, and so run close in time.
	messengers := []string{
		plainTCP, bufferedTCP, missiveUDPSend, missiveUDP, tunedTCP, missiveTCP, missiveTCPSend, grpc, nats,
		plainQUIC, tunedQUIC, quicDatagrams, kcp, floorTLS, floorUDP, floorGSO, floorGRO, missive1452, missiveNoGRO,
	}
	requesters := []string{plainTCP, missiveUDP, tunedTCP, missiveTCP, nats, grpc, plainQUIC, tunedQUIC, floorTLS, floorUDP}
	acrossVeth := []string{tunedQUIC, missiveUDP, tunedTCP, missiveTCP, floorTCP}
	return trial.Suite{
		Works: []trial.Work{
			messages("64B", "One-way messages of 64 B", 64, messengers),
			messages("1KiB", "One-way messages of 1 KiB", 1024, messengers),
			latency(requesters),
			requests(slices.Insert(slices.Clone(requesters), 1, missive1452)),
			bulk([]string{plainQUIC, missiveUDP, tunedTCP, missiveTCP, plainTCP, grpc, kcp, floorTLS, floorGSO, floorGRO, missive1452, missiveNoGRO}),
			connect([]string{plainQUIC, missiveUDP, plainTCP, missiveTCP, plainNoise}),
			fanIn(100, []string{missive1452, missiveUDP, tunedTCP, missiveTCP, tunedQUIC}),
			fanOut(100, []string{missiveUDPSend, missiveUDP}),
			ticks("ticks", 1000, []string{missiveUDP, quicDatagrams}),
			ticks("ticks-250", 250, []string{missiveUDP, quicDatagrams}), // leaves two cores some idle time
			isolation(missive.MaxMessageSize),
			veth("veth-64B", "messages of 64 B", vethLoad{Size: 64}, acrossVeth),
			veth("veth-1KiB", "messages of 1 KiB", vethLoad{Size: 1024}, acrossVeth),
			veth("veth-bulk", "bulk, in writes of 256 KiB", vethLoad{Size: 256 << 10, Stream: true}, acrossVeth),
			longLink(2 * time.Second),
			idle(500, 3, []string{missiveUDP, missiveTCP, plainNoise}),
			idle(5000, 1, []string{missiveUDP, plainNoise}), // making 5,000 go-libp2p hosts is slow
			binarySize(),
		},
		Targets:    targets(),
		References: []string{tunedTCP, plainTCP, plainNoise, quicDatagrams, helloLibp2p},
	}
}

func targets() []report.Target {
	// Nothing is to be allocated for a message. The bound leaves room for the
	// runtime and the harness, which share the process.
	const noAllocation = 0.001

	var oneWay, both []report.Target
	for _, send := range []string{missiveUDPSend, missiveTCPSend} {
		oneWay = append(oneWay,
			report.Target{Measure: "64B", Peer: send, Against: plainTCP, AtLeast: 20},
			report.Target{Measure: "64B", Peer: send, Against: plainTCP, AtLeast: 30},
			report.Target{Measure: "1KiB", Peer: send, Against: plainTCP, AtLeast: 4},
			report.Target{Measure: "64B-allocs", Peer: send, AtMost: noAllocation},
			report.Target{Measure: "1KiB-allocs", Peer: send, AtMost: noAllocation})
	}
	for _, size := range []string{"64B", "1KiB"} {
		oneWay = append(oneWay,
			report.Target{Measure: size, Peer: missiveTCP, Against: bufferedTCP, AtLeast: 0.9},
			report.Target{Measure: size, Peer: missiveTCP, Against: grpc, AtLeast: 1},
			report.Target{Measure: size, Peer: missiveTCP, Against: nats, AtLeast: 1})
	}
	for _, peer := range []string{missiveUDP, missiveTCP} {
		both = append(both,
			report.Target{Measure: "latency", Peer: peer, Against: plainTCP, AtMost: 1.0 / 3},
			report.Target{Measure: "latency", Peer: peer, Against: tunedTCP, AtMost: 1.3},
			report.Target{Measure: "requests", Peer: peer, Against: plainTCP, AtLeast: 10},
			report.Target{Measure: "requests", Peer: peer, Against: plainTCP, AtLeast: 30},
			report.Target{Measure: "requests", Peer: peer, Against: tunedTCP, AtLeast: 0.8},
			report.Target{Measure: "requests", Peer: peer, Against: nats, AtLeast: 4},
			report.Target{Measure: "connect", Peer: peer, Against: plainTCP, AtLeast: 2},
			report.Target{Measure: "connect", Peer: peer, Against: plainNoise, AtLeast: 2})
	}
	return slices.Concat(oneWay, both, []report.Target{
		{Measure: "64B", Peer: missive1452, Against: floorGRO, AtLeast: 0.65},
		{Measure: "1KiB", Peer: missive1452, Against: floorGRO, AtLeast: 0.55},
		{Measure: "bulk", Peer: missive1452, Against: floorGRO, AtLeast: 0.65},
		{Measure: "64B", Peer: missiveUDP, Against: tunedTCP, AtLeast: 0.9},
		{Measure: "1KiB", Peer: missiveUDP, Against: tunedTCP, AtLeast: 1.2},
		{Measure: "bulk", Peer: missiveUDP, Against: tunedTCP, AtLeast: 1.2},
		{Measure: "64B", Peer: missiveTCP, Against: tunedTCP, AtLeast: 1.1},
		{Measure: "1KiB", Peer: missiveTCP, Against: tunedTCP, AtLeast: 0.9},
		{Measure: "64B", Peer: missiveUDPSend, Against: missiveUDP, AtLeast: 0.85},
		{Measure: "64B", Peer: missiveTCPSend, Against: missiveTCP, AtLeast: 0.85},
		{Measure: "fanout", Peer: missiveUDPSend, Against: missiveUDP, AtLeast: 0.85},
		{Measure: "fanin", Peer: missiveUDP, Against: tunedTCP, AtLeast: 0.8},
		link.LongLinkTarget,
		{Measure: "isolation-hellos", Peer: missiveUDP, AgainstMeasure: "isolation-idle", AtMost: 10},
		{Measure: "isolation-handshakes", Peer: missiveUDP, AgainstMeasure: "isolation-idle", AtMost: 10},
		{Measure: "isolation-compress", Peer: missiveUDP, AgainstMeasure: "isolation-idle", AtMost: 10},
		// Other work on the machine slows the idle case, which would flatter those ratios.
		{Measure: "isolation-idle", Peer: missiveUDP, AtMost: 500},
		{Measure: "ticks", Peer: missiveUDP, Against: quicDatagrams, AtMost: 0.5},
		{Measure: "ticks-250", Peer: missiveUDP, Against: quicDatagrams, AtMost: 0.5},
		// The ratio is of like with like only if both keep up.
		{Measure: "ticks-rate", Peer: missiveUDP, AtLeast: tickRate - 1},
		{Measure: "ticks-rate", Peer: quicDatagrams, AtLeast: tickRate - 1},
		{Measure: "ticks-delivered", Peer: missiveUDP, AtLeast: 99},
		{Measure: "ticks-delivered", Peer: quicDatagrams, AtLeast: 99},
		{Measure: "64B", Peer: missiveUDP, Against: bufferedTCP, AtLeast: 1.2},
		{Measure: "1KiB", Peer: missiveUDP, Against: bufferedTCP, AtLeast: 1},
		{Measure: "bulk", Peer: missiveUDP, Against: plainQUIC, AtLeast: 2},
		{Measure: "connect", Peer: missiveUDP, Against: plainQUIC, AtLeast: 2},
		{Measure: "idle-5000", Peer: missiveUDP, Against: plainNoise, AtMost: 0.5},
		{Measure: "idle-5000", Peer: missiveUDP, AgainstMeasure: "idle-500", AtMost: 1},
		{Measure: "binary", Peer: helloMissive, Against: helloLibp2p, AtMost: 2.0 / 3},
	})
}
