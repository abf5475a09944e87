package kernel

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/missive/missive/internal/test/netns"
)

const (
	linkRate   = 20.0 // Mbit/s, headers included
	roundTrip  = 40 * time.Millisecond
	senderIP   = "198.18.1.2"
	receiverIP = "198.18.2.2"
)

// A link is three network namespaces, joined to nothing else:
//
//	sender - delay line - router (random loss, then tbf) - veth - receiver
//
// Only the data's direction has the loss and the bottleneck.
type link struct {
	t                        testing.TB
	sender, router, receiver *netns.Namespace
	delay                    *netns.DelayLine
	lossy                    bool
}

func newLink(t testing.TB, bufferBytes, lossPercent int) *link {
	l := &link{t: t, sender: netns.New(t), router: netns.New(t), receiver: netns.New(t), lossy: lossPercent > 0}
	l.delay = netns.NewDelayLine(roundTrip/2, l.sender, "up0", l.router, "in")
	l.router.Route("in", l.sender, "198.18.1")
	l.router.Join("out", l.receiver, "198.18.2")
	// The burst is 2 ms of the link, so that a late timer costs no capacity.
	l.router.Shell(fmt.Sprintf("tc qdisc add dev out root tbf rate %gmbit burst 5000 limit %d", linkRate, bufferBytes))
	l.router.Filter(fmt.Sprintf(`
		counter oversize {}
		counter lost {}
		chain data {
			type filter hook forward priority filter
			oifname != "out" accept
			meta length > 1500 counter name oversize
			numgen random mod 100 < %d counter name lost drop
		}`, lossPercent))
	return l
}

// packets counts what became of a link's packets.
type packets struct {
	forwarded, overflowed, lost int // at the router
	delayed, late               int // in the delay line, both ways
}

func (p packets) since(q packets) packets {
	return packets{p.forwarded - q.forwarded, p.overflowed - q.overflowed, p.lost - q.lost, p.delayed - q.delayed, p.late - q.late}
}

// latePercent shows how far other work on the machine disturbed the link.
func (p packets) latePercent() float64 { return 100 * float64(p.late) / float64(p.delayed) }

// overflowPercent is the share of its packets that tbf dropped.
func (p packets) overflowPercent() float64 {
	return 100 * float64(p.overflowed) / float64(p.forwarded+p.overflowed)
}

// lossPercent is the share of its packets that nftables dropped.
func (p packets) lossPercent() float64 {
	return 100 * float64(p.lost) / float64(p.forwarded+p.overflowed+p.lost)
}

func (l *link) packets() packets {
	var tbf [1]struct{ Packets, Drops int }
	l.query(l.router, "tc -s -j qdisc show dev out", &tbf)
	return packets{tbf[0].Packets, tbf[0].Drops, l.counter("lost"), int(l.delay.Carried.Load()), int(l.delay.Late.Load())}
}

// verify fails the test if the link was other than it claims to be.
func (l *link) verify() {
	if n := l.counter("oversize"); n > 0 {
		l.t.Fatalf("%d super-packets reached the router whole", n)
	}
	if n := l.counter("lost"); (n > 0) != l.lossy {
		l.t.Fatalf("nftables dropped %d packets; lossy is %v", n, l.lossy)
	}
	for device, ns := range map[string]*netns.Namespace{"up0": l.sender, "in": l.router} {
		var tun [1]struct {
			Stats64 struct{ TX struct{ Dropped int } }
		}
		l.query(ns, "ip -s -j link show dev "+device, &tun)
		if n := tun[0].Stats64.TX.Dropped; n > 0 {
			l.t.Fatalf("the delay line dropped %d packets at %s", n, device)
		}
	}
}

func (l *link) counter(name string) int {
	var list struct {
		Nftables []struct{ Counter *struct{ Packets int } }
	}
	l.query(l.router, "nft -j list counter ip lab "+name, &list)
	return list.Nftables[len(list.Nftables)-1].Counter.Packets
}

func (l *link) query(ns *netns.Namespace, command string, result any) {
	if err := json.Unmarshal([]byte(ns.Shell(command)), result); err != nil {
		l.t.Fatalf("%s: %v", command, err)
	}
}
