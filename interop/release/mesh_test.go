package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/missive/missive/mesh"
)

var meshSecret = strings.Repeat("5e", 32)

// startMember returns a peer that is alone in its mesh, and has not opened the channel.
func (v version) startMember(t *testing.T, noDiscovery bool) *remote {
	m := v.startPeer(t, Settings{Listen: []string{"127.0.0.1:0"}})
	m.do("StartMesh", MeshSettings{meshSecret, noDiscovery})
	return m
}

// startChain returns members that are each linked only to the one before and the one after.
func startChain(t *testing.T, versions ...version) (members []*remote) {
	for i, v := range versions {
		m := v.startMember(t, true)
		m.name += fmt.Sprint(" ", i)
		m.do("OpenChannel", None{})
		if i > 0 {
			m.do("Join", members[i-1].addr)
		}
		members = append(members, m)
	}
	awaitMembers(members)
	return members
}

func others(members []*remote, m *remote) []*remote {
	return slices.DeleteFunc(slices.Clone(members), func(other *remote) bool { return other == m })
}

func awaitMembers(members []*remote) {
	for _, m := range members {
		for _, other := range others(members, m) {
			m.noted(Query{Topic: membersTopic, Entry: "joined " + other.id.String()})
		}
	}
}

// gossip has a member add words of its own to the set, and returns them.
func gossip(m *remote, label string, count int) (words []string) {
	for i := range count {
		words = append(words, fmt.Sprint(label, "-", i, "-", m.id))
	}
	m.do("Gossip", words)
	return words
}

// wantWords waits for each member's set to be just these words.
func wantWords(words []string, members ...*remote) {
	for _, m := range members {
		m.t.Helper()
		got := m.noted(Query{Topic: gossipTopic, Count: len(words)})
		if err := wantEntries(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(words))); err != nil {
			m.t.Fatalf("%s: %v", m.name, err)
		}
		m.do("CheckDrops", None{})
	}
}

// In a chain of alternating versions, each relays for the other.
func TestMeshMessages(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b version) {
		members := startChain(t, a, b, a, b)
		sizes := []int{0, 1, 2, 3, 5000, mesh.MaxMessageSize}
		var words []string
		received := map[*remote][]string{}
		for _, from := range members {
			words = append(words, gossip(from, "word", 50)...)
			from.do("Post", Post{Sizes: sizes})
			for _, to := range others(members, from) {
				from.do("Post", Post{To: to.id, Sizes: sizes})
				for _, size := range sizes {
					received[to] = append(received[to], signed(from.id, payload(0, size)))
				}
				to.wantNoted(broadcastTopic, received[to]...)
				to.wantNoted(unicastTopic, received[to]...)
			}
		}
		wantWords(words, members...)

		members[3].do("Leave", None{})
		for _, m := range members[:3] {
			m.noted(Query{Topic: membersTopic, Entry: "left " + members[3].id.String() + " gracefully"})
		}
	})
}

// What is here was gossiped while its receivers were away, so only repair can bring it.
func TestMeshRepair(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b version) {
		members := startChain(t, b, a)
		words := slices.Concat(gossip(members[0], "early", 1000), gossip(members[1], "early", 1000))
		wantWords(words, members...)

		joiner := b.startMember(t, true)
		joiner.do("OpenChannel", None{})
		words = append(words, gossip(joiner, "alone", 300)...)
		joiner.do("Join", members[1].addr)
		members = append(members, joiner)
		wantWords(words, members...)

		// This one's link is older than its channel.
		opener := a.startMember(t, true)
		opener.do("Join", joiner.addr)
		members = append(members, opener)
		awaitMembers(members)
		opener.do("OpenChannel", None{})
		wantWords(words, members...)

		wantWords(append(words, gossip(opener, "late", 10)...), members...)
	})
}

// Members that know only the seed find each other, and do without it.
func TestMeshDiscovery(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b version) {
		members := []*remote{a.startMember(t, false), b.startMember(t, false), a.startMember(t, false)}
		seed, rest := members[0], members[1:]
		for _, m := range rest {
			m.do("OpenChannel", None{})
			m.do("Join", seed.addr)
		}
		awaitMembers(members)
		seed.do("Leave", None{})
		wantWords(slices.Concat(gossip(rest[0], "word", 10), gossip(rest[1], "word", 10)), rest...)
	})
}

func TestMeshCommand(t *testing.T) {
	bothWays(t, func(t *testing.T, a, b version) {
		secret := filepath.Join(t.TempDir(), "secret") // which the founder writes
		founder := a.start(t, "mesh", "--secret", secret)
		fmt.Fprint(founder.stdin, "set motd hello, wörld\nset \"two words\" \"a\\nb\"\nset gone soon\ndelete gone\nwatch\n")
		founder.await(founder.stdout, "set motd")

		member := b.start(t, "mesh", "--secret", secret, "--join", founder.address())
		visit := func(v version, at *process, command ...string) string {
			return v.run(t, append([]string{"mesh", "--secret", secret, "--join", at.address()}, command...)...)
		}
		fmt.Fprint(member.stdin, "watch\nset motd overruled\n")
		founder.await(founder.stdout, "set motd overruled\n")
		fmt.Fprint(founder.stdin, "set colour red\nset size large\n")
		member.await(member.stdout, "set colour red\n")
		member.await(member.stdout, "set size large\n")
		visit(b, founder, "delete", "size")
		member.await(member.stdout, "delete size\n")
		founder.stop()

		const want = "colour red\nmotd overruled\n\"two words\" \"a\\nb\"\n"
		if got := visit(a, member, "list"); got != want {
			t.Fatalf("the map is %q, want %q", got, want)
		}
		member.stop()
	})
}
