package mdns

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multihash"
	dns "golang.org/x/net/dns/dnsmessage"
)

var (
	home   = link{net.Interface{Index: 1, Name: "eth0"}, []netip.Prefix{netip.MustParsePrefix("10.0.1.2/24"), netip.MustParsePrefix("fd00::2/64")}}
	office = link{net.Interface{Index: 2, Name: "eth1"}, []netip.Prefix{netip.MustParsePrefix("10.0.2.2/24")}}
	bob    = idOf(0)
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func idOf(n int) peer.ID {
	return peer.ID(must(multihash.Sum(fmt.Append(nil, n), multihash.SHA2_256, -1)))
}

func addrs(texts ...string) (list []ma.Multiaddr) {
	for _, text := range texts {
		list = append(list, ma.StringCast(text))
	}
	return list
}

// textAnswer returns an answer with a TXT record for each string, as rust-libp2p sends.
func textAnswer(name string, ttl uint32, lines ...string) []byte {
	answer := dns.Message{Header: dns.Header{Response: true}}
	for _, line := range lines {
		answer.Additionals = append(answer.Additionals, dns.Resource{
			Header: dns.ResourceHeader{Name: dns.MustNewName(name), Class: dns.ClassINET, TTL: ttl},
			Body:   &dns.TXTResource{TXT: []string{line}},
		})
	}
	return must(answer.Pack())
}

func lineOf(addr string, id peer.ID) string { return addrPrefix + addr + "/p2p/" + id.String() }

func TestAnAnswerCountsOnlyForPlainAddressesOnItsLink(t *testing.T) {
	for addr, want := range map[string]bool{
		"/ip4/10.0.1.3/udp/1/noise":   true,
		"/ip4/10.0.1.3/udp/1/quic-v1": true,
		"/ip4/10.0.1.3/tcp/1/tls/ws":  true,
		"/ip6/fd00::3/tcp/1":          true,

		"/ip4/127.0.0.1/tcp/1":        false,
		"/ip6/::ffff:127.0.0.1/tcp/1": false,
		"/ip4/0.0.0.0/tcp/1":          false,
		"/ip4/10.0.2.3/tcp/1":         false,
		"/ip4/192.0.2.1/tcp/1":        false,
		"/ip4/224.0.0.251/udp/1":      false,
		"/ip6/fe80::3/tcp/1":          false,
		"/ip6zone/eth0/ip6/::1/tcp/1": false,
		"/dns4/example.com/tcp/1":     false,
		"/ip4/10.0.1.3":               false,
		"":                            false,
		"/nonsense":                   false,

		"/ip4/10.0.1.3/tcp/1/p2p-circuit":                              false,
		"/ip4/10.0.1.3/tcp/1/p2p/" + idOf(1).String() + "/p2p-circuit": false,
		"/ip4/10.0.1.3/tcp/1/tls/sni/\x1b[2J/ws":                       false,
		"/ip4/10.0.1.3/tcp/1/ws/http-path/admin":                       false,
		"/ip4/10.0.1.3/tcp/1/ip4/192.0.2.1/tcp/1":                      false,
		"/ip4/10.0.1.3/tcp/1" + strings.Repeat("/ws", 40):              false,
	} {
		got := packet{home, textAnswer("a."+service, ttl, lineOf(addr, bob))}.records()
		if (len(got) > 0) != want || want && (got[0].id != bob || got[0].addrs[0].String() != addr) {
			t.Errorf("%q gave %v", addr, got)
		}
	}
}

func TestWhatIsNoPeersAnswerIsIgnored(t *testing.T) {
	line := lineOf("/ip4/10.0.1.3/tcp/1", bob)
	good := textAnswer("A._P2P._udp.local.", ttl, "other=text", line)
	if len(packet{home, good}.records()) != 1 {
		t.Fatal("a good answer is ignored")
	}
	asQuery := slices.Clone(good)
	asQuery[2] = 0
	for name, data := range map[string][]byte{
		"a goodbye":       textAnswer("a."+service, 0, line),
		"another service": textAnswer("a._http._tcp.local.", ttl, line),
		"no id":           textAnswer("a."+service, ttl, addrPrefix+"/ip4/10.0.1.3/tcp/1"),
		"no prefix":       textAnswer("a."+service, ttl, strings.TrimPrefix(line, addrPrefix)),
		"a query":         asQuery,
		"a cut packet":    good[:len(good)-1],
	} {
		if got := (packet{home, data}).records(); len(got) > 0 {
			t.Errorf("%s gave %v", name, got)
		}
	}
}

func TestManyAddressesAreCutToTheLimits(t *testing.T) {
	var lines, listeners []string
	for port := 1; port <= 40; port++ {
		lines = append(lines, lineOf(fmt.Sprint("/ip4/10.0.1.3/tcp/", port), bob))
		listeners = append(listeners, fmt.Sprintf("/ip6/fd00::2/udp/%d/quic-v1", port))
	}
	if got := (packet{home, textAnswer("a."+service, ttl, lines...)}).records(); len(got) != 1 || len(got[0].addrs) != maxAddrs {
		t.Errorf("took %v", got)
	}

	own := listenersOn(home, addrs(append(listeners, "/ip4/10.0.1.2/tcp/1")...))
	data := must(must(newRecord(bob, own)).pack(ttl))
	sent := packet{home, data}.records()[0].addrs
	if len(data) > maxSent || len(sent) < 10 || sent[0].String() != "/ip4/10.0.1.2/tcp/1" {
		t.Errorf("sent %d bytes: %v", len(data), sent)
	}
}

func FuzzPacket(f *testing.F) {
	own := must(newRecord(bob, addrs("/ip4/10.0.1.2/udp/1/noise", "/ip6/fd00::2/tcp/1/ws")))
	f.Add(must(own.pack(ttl)))
	f.Add(must(packQuery()))
	f.Fuzz(func(t *testing.T, data []byte) {
		own.isAskedFor(data)
		for _, r := range (packet{home, data}).records() {
			text := fmt.Sprint(r.id, r.addrs)
			if len(r.addrs) == 0 || len(r.addrs) > maxAddrs || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
				t.Errorf("%q", text)
			}
		}
	})
}
