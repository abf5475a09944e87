// Package parity holds one table of cases that run on go-libp2p's host and on package libp2phost's,
// and expect the same results. Go-libp2p is the reference: a case says what that really does.
//
// Subtests are named case/host-peer-route, so this runs every case on the reference alone:
//
//	go test ./interop/parity -run 'Parity/./^libp2p-'
package parity

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"

	"github.com/missive/missive/missivetest"
)

var table = slices.Concat(identifyCases, eventCases, dialCases, hostCases, streamCases, connCases, gaterCases, limitCases, relayCases, timeCases)

// A testCase is steps, each with the result that go-libp2p gives.
type testCase struct {
	name           string
	methods        string // those of Host, Network, Conn and Stream whose behaviour it shows
	alsoQUIC       bool
	onlyLibp2pPeer bool // it is about such a peer, so two of ours do not run it
	virtual        bool // it runs in virtual time, on a simulated network
	// Ours has StrictLimitedConns and not WaitForIdentify, unless these say otherwise.
	isLenient, waitsForIdentify bool
	steps                       func(*world)
	differs                     []difference
}

// A difference is a step at which our host gives another result by design.
type difference struct {
	row  string // of the table of differences in docs/libp2p.md
	step string
	ours any // in place of what the step wants

	// Each of these that is set narrows it.
	peer  implementation
	route string
	stage string // such as aIsHost
}

type implementation string

const (
	reference implementation = "libp2p"
	ours      implementation = "missive"
)

// A pairing says what runs a case.
type pairing struct {
	host, peer implementation
	route      string
}

var pairings = []pairing{
	{reference, reference, "tcp"}, {ours, reference, "tcp"}, {ours, ours, "udp"},
	{reference, reference, "quic"}, {ours, reference, "quic"}, {ours, ours, "quic"},
}

func TestParity(t *testing.T) {
	for _, c := range table {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			for _, p := range pairings {
				if p.route == "quic" && !c.alsoQUIC || p.peer == ours && c.onlyLibp2pPeer {
					continue
				}
				t.Run(fmt.Sprintf("%s-%s-%s", p.host, p.peer, p.route), func(t *testing.T) {
					t.Parallel()
					if c.virtual {
						synctest.Test(t, func(t *testing.T) { run(t, c, p) })
					} else {
						run(t, c, p)
					}
				})
			}
		})
	}
}

func run(t *testing.T, c testCase, p pairing) {
	w := &world{T: t, pairing: p, reached: map[int]bool{}, isLenient: c.isLenient, waitsForIdentify: c.waitsForIdentify}
	for _, d := range c.differs {
		if p.host == ours && cmp.Or(d.peer, p.peer) == p.peer && cmp.Or(d.route, p.route) == p.route {
			w.differs = append(w.differs, d)
		}
	}
	if c.virtual {
		w.net = missivetest.NewNetwork(missivetest.Link{Delay: 10 * time.Millisecond})
		t.Cleanup(func() { time.Sleep(time.Minute) }) // go-libp2p's goroutines leave by timers
	}
	c.steps(w)
	for i, d := range w.differs {
		if !w.reached[i] {
			t.Errorf("a difference names the step %q, which the case does not have", d.stage+d.step)
		}
	}
}

func TestEachDifferenceIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../docs/libp2p.md")
	if err != nil {
		t.Fatal(err)
	}
	_, rest, found := strings.Cut(string(doc), "| Where it differs from go-libp2p's host |")
	if !found {
		t.Fatal("docs/libp2p.md has no table of differences")
	}
	rows, _, _ := strings.Cut(rest, "\n\n")
	for _, c := range table {
		for _, d := range c.differs {
			if !strings.Contains(rows, "\n| "+d.row+" |") {
				t.Errorf("%s: the docs' table has no row %q", c.name, d.row)
			}
		}
	}
}

func TestEachMethodHasACase(t *testing.T) {
	hasCase := map[string]bool{}
	for _, face := range []reflect.Type{
		reflect.TypeFor[host.Host](), reflect.TypeFor[network.Network](), reflect.TypeFor[network.Conn](), reflect.TypeFor[network.Stream](),
	} {
		for method := range face.Methods() {
			hasCase[face.Name()+"."+method.Name] = false
		}
	}
	for _, c := range table {
		for name := range strings.FieldsSeq(c.methods) {
			if _, exists := hasCase[name]; !exists {
				t.Errorf("%s: there is no method %s", c.name, name)
			}
			hasCase[name] = true
		}
	}
	for name, has := range hasCase {
		if !has {
			t.Errorf("no case names %s", name)
		}
	}
}
