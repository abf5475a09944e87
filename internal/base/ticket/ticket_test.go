package ticket

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"pgregory.net/rapid"
)

func idOf(kind int, fill byte) peer.ID {
	return peer.ID(idKinds[kind].prefix + string(bytes.Repeat([]byte{fill}, idKinds[kind].size)))
}

var (
	bob     = idOf(0, 0xb0)
	relay   = idOf(0, 0x11)
	circuit = "/p2p/" + relay.String() + "/p2p-circuit"
	secret  = []byte("twelve bytes")
	oneWord = regexp.MustCompile(`^[A-Za-z0-9]{1,160}$`)
)

func multiaddrs(texts ...string) (addrs []ma.Multiaddr) {
	for _, text := range texts {
		addrs = append(addrs, ma.StringCast(text))
	}
	return addrs
}

// both is what a listener on host:port has.
func both(host string, port int, suffix string) []string {
	return []string{fmt.Sprintf("%s/udp/%d/noise%s", host, port, suffix), fmt.Sprintf("%s/tcp/%d%s", host, port, suffix)}
}

func TestWhatATicketKeepsOfWebTransport(t *testing.T) {
	const (
		first  = "/quic-v1/webtransport/certhash/uEiBfyBJCFrZxfGSyI42AfKS_15TKr-sVoPNW7RIDTYvMXA"
		second = first + "/certhash/uEiB5BROjqZ9O-R9kdb_lwIiNRQO6IMEWhDPPiIK1s1DLNw"
		ip     = "/ip4/203.0.113.9"
		name   = "/dns/game.example.com"
	)
	native := both(ip, 4001, "")
	for what, c := range map[string]struct{ given, want []string }{
		"both hashes":        {[]string{ip + "/udp/4002" + second, ip + "/tcp/8080/ws"}, []string{ip + "/tcp/8080/ws", ip + "/udp/4002" + second}},
		"on the port of ws":  {append(native, ip+"/tcp/443/ws", ip+"/udp/443"+second), append(native, ip+"/tcp/443/ws", ip+"/udp/443"+second)},
		"beside other ports": {append(native, ip+"/tcp/80/ws", ip+"/udp/443"+second), append(native, ip+"/tcp/80/ws", ip+"/udp/443"+second)},
		"at a name":          {[]string{name + "/tcp/443/wss", name + "/udp/443" + second}, []string{name + "/tcp/443/wss", name + "/udp/443" + second}},
		"only once":          {[]string{ip + "/udp/1" + second, "/ip6/2a00::1/udp/1" + second}, []string{ip + "/udp/1" + second}},
		"with no hash":       {[]string{ip + "/udp/1/quic-v1/webtransport"}, []string{ip + "/udp/1/quic-v1/webtransport"}},
	} {
		text, err := Ticket{Peer: bob, Addrs: multiaddrs(c.given...)}.Format()
		if err != nil || len(text) > MaxLength {
			t.Fatal(what, text, err)
		}
		if got, err := Parse(text); err != nil || !slices.EqualFunc(got.Addrs, multiaddrs(c.want...), ma.Multiaddr.Equal) {
			t.Errorf("%s: %v, error %v", what, got.Addrs, err)
		}
	}
}

func TestWhatATicketKeeps(t *testing.T) {
	var (
		local  = both("/ip4/127.0.0.1", 4001, "")
		home   = both("/ip4/192.168.1.7", 4001, "")
		mapped = both("/ip4/203.0.113.9", 4001, "")
		six    = both("/ip6/2001:db8::7", 4001, "")
		docker = slices.Concat(both("/ip4/172.17.0.1", 4001, ""), both("/ip4/172.18.0.1", 4001, ""))
		via    = both("/ip4/198.51.100.1", 4002, circuit)
		near   = both("/ip4/127.0.0.1", 4002, circuit)
		web    = []string{"/dns4/relay.example.com/tcp/443/tls/ws" + circuit}
		path   = []string{"/dns/example.com/tcp/443/tls/ws/http-path/p2p" + circuit}
		long   = []string{"/dns/missive-relay.eu-west1.infra.example.com/tcp/443/wss" + circuit}
		other  = both("/ip4/198.51.100.2", 4002, "/p2p/"+idOf(0, 0x22).String()+"/p2p-circuit")
		odd    = []string{"/ip4/10.0.0.1/udp/1/quic-v1", "/ip4/10.0.0.1/tcp/2/ws", "/unix/a/b"}
	)
	for name, c := range map[string]struct{ given, want []string }{
		"nothing":            {},
		"only loopback":      {local, local},
		"a relay on it too":  {slices.Concat(local, near), slices.Concat(local, near)},
		"a LAN":              {slices.Concat(local, home, both("/ip6/::1", 4001, "")), home},
		"only a relay":       {slices.Concat(local, near, via), via},
		"two relays":         {slices.Concat(via, other), via},
		"a relay's bare id":  {[]string{circuit}, []string{circuit}},
		"a crowded host":     {slices.Concat(local, docker, home, mapped, via), slices.Concat(mapped, home, docker, via)},
		"IPv6 before Docker": {slices.Concat(docker, six, home, via), slices.Concat(six, home, via)},
		"wss before all":     {slices.Concat(home, six, docker, via, web), slices.Concat(home, web, via)},
		"under a path":       {slices.Concat(home, path), slices.Concat(home, path)},
		"a long name":        {slices.Concat(home, long), long},
		"other transports":   {odd, []string{odd[2], odd[0], odd[1]}},
	} {
		t.Run(name, func(t *testing.T) {
			text, err := Ticket{bob, multiaddrs(c.given...), secret}.Format()
			if err != nil || !oneWord.MatchString(text) {
				t.Fatal(text, err)
			}
			got, err := Parse(text)
			if err != nil || got.Peer != bob || !bytes.Equal(got.Secret, secret) || fmt.Sprint(got.Addrs) != fmt.Sprint(c.want) {
				t.Errorf("got %v, %v\nwant %v", got.Addrs, err, c.want)
			}
		})
	}
}

func TestWhatDoesNotFitIsAnError(t *testing.T) {
	name := "/dns/" + strings.Repeat("long.", 60) + "example/tcp/443/wss"
	for cause, ticket := range map[string]Ticket{
		"relay's address":  {Peer: bob, Addrs: multiaddrs("/ip4/10.0.0.1/tcp/1", name+circuit)},
		"is too long":      {Peer: bob, Addrs: multiaddrs(name)},
		"the id of a peer": {},
		"secret":           {Peer: bob, Secret: []byte("short")},
	} {
		if text, err := ticket.Format(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q, %v; want an error with %q", text, err, cause)
		}
	}
}

// golden must be read by every later version.
const golden = "mv13Z6GMQ2144QHdeuwT6vnyKjenY62FaHNiYUNo38GjJc9nRm6HVYhEWDExJuV6oybryZMgnjKQa3QcdMJXQZi9bMFEomP1ARP2QVmzEQxRcEHr4cx8thgURLrTNdWdM2zarXD2MvtjwKzVMRv7"

func TestTheFormatStays(t *testing.T) {
	want := Ticket{bob, multiaddrs(append(both("/ip4/192.168.1.7", 4001, ""), "/dns4/relay.example.com/tcp/443/tls/ws"+circuit)...), secret}
	if text, err := want.Format(); text != golden {
		t.Error(text, err)
	}
	if got, err := Parse(golden); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Error(got, err)
	}
}

func TestAsPasted(t *testing.T) {
	want, _ := Parse(golden)
	head, tail := golden[:70], golden[70:]
	for _, text := range []string{
		" " + golden + "\r\n", `"` + golden + `"`, "“" + golden + "”", "`" + golden + "`", "<" + golden + ">", golden + ".", "\ufeff" + golden,
		head + "\n" + tail, head + " " + tail, "> " + head + "\r\n> " + tail, head + "\\\n" + tail, head + "\u00ad\u200b" + tail, "M" + golden[1:],
	} {
		if got, err := Parse(text); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestJoinLeavesOtherWordsAlone(t *testing.T) {
	names := slices.Repeat([]string{"mv12a.m4"}, 13) // 91 letters and digits, as the first states
	if got := Join(append(names, "--relay="+golden[:9], golden[9:], "dir")); !slices.Equal(got, append(names, "--relay="+golden, "dir")) {
		t.Error(got)
	}
}

func TestEveryCutAndEveryTypoIsNamed(t *testing.T) {
	for i := len(family + version); i < len(golden); i++ {
		if _, err := Parse(golden[:i]); !errors.Is(err, errCut) {
			t.Fatalf("cut at %d: %v", i, err)
		}
		for _, r := range digits + "0OIl-é" {
			typo := golden[:i] + string(r) + golden[i+1:]
			if _, err := Parse(typo); typo != golden && !errors.Is(err, errMistyped) {
				t.Fatalf("%q at %d: %v", r, i, err)
			}
		}
	}
	for text, cause := range map[string]string{
		golden + "x": "should have", golden + golden: "should have", "mv2" + golden[3:]: "later version", bob.String(): "not a ticket",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v; want %q", err, cause)
		}
	}
}

func TestAnyPeerFits(t *testing.T) {
	hosts := []string{"/ip4/127.0.0.1", "/ip4/10.0.0.1", "/ip4/203.0.113.1", "/ip6/2001:db8::1", "/ip6/fd00::1", "/dns/0-a_b.example", "/dns6/bücher.example"}
	forms := []string{"/udp/%d/noise", "/udp/%d/quic-v1", "/tcp/%d", "/tcp/%d/ws", "/tcp/%d/tls/sni/x/ws", "/tcp/%d/wss"}
	rapid.Check(t, func(t *rapid.T) {
		in := Ticket{Peer: idOf(rapid.IntRange(0, 2).Draw(t, "kind"), 0xff)}
		through := "/p2p/" + idOf(rapid.IntRange(0, 2).Draw(t, "relay"), 0).String() + "/p2p-circuit"
		relayed := false
		for range rapid.IntRange(1, 30).Draw(t, "addresses") {
			text := rapid.SampledFrom(hosts).Draw(t, "host") + fmt.Sprintf(rapid.SampledFrom(forms).Draw(t, "form"), rapid.IntRange(0, 2).Draw(t, "port"))
			if rapid.Bool().Draw(t, "relayed") {
				text, relayed = text+through, true
			}
			in.Addrs = append(in.Addrs, ma.StringCast(text))
		}
		text, err := in.Format()
		if err != nil || !oneWord.MatchString(text) {
			t.Fatal(text, err)
		}
		out, err := Parse(text)
		if err != nil || out.Peer != in.Peer || out.Secret != nil || len(out.Addrs) == 0 || relayed != strings.Contains(fmt.Sprint(out.Addrs), through) {
			t.Fatal(out, err)
		}
		for _, addr := range out.Addrs {
			if !slices.ContainsFunc(in.Addrs, addr.Equal) {
				t.Fatalf("%v was not given", addr)
			}
		}
	})
}

// FuzzDecode gives the decoder what a sound checksum would let through.
func FuzzDecode(f *testing.F) {
	data, _ := fromText(golden)
	for i := range data {
		f.Add(data[:i+1])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := decode(data)
		if err != nil {
			return
		}
		for _, addr := range got.Addrs {
			if _, err := ma.NewMultiaddrBytes(addr.Bytes()); err != nil {
				t.Fatal(err)
			}
		}
	})
}
