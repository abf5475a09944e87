package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/missive/missive"
)

// A scenario is an exchange between two peers, on a protocol that is its name. Each
// peer serves all of them, and is the target of each at most once.
type scenario struct {
	name string
	// serve, if set, registers the target's handlers.
	serve func(s server)
	// call does the other part, and judges the outcome.
	call func(ctx context.Context, t target) error
}

// everyday runs on every transport, with each version dialling and each end calling.
// A scenario that is added to one of these lists needs nothing else.
var everyday = slices.Concat(messageScenarios, requestScenarios, streamScenarios, typedScenarios)

const journalProtocol = "/release/journal"

func protocolOf(name string) string { return "/release/" + name }

// A server is the side of a scenario that handles.
type server struct {
	*missive.Node
	protocol string
	journal  *journal
}

// note writes in the journal, for the caller's [target.await].
func (s server) note(entry string) { s.journal.add(s.protocol, entry) }

// A target is the peer that a scenario calls, and the node that it calls from.
type target struct {
	node     *missive.Node
	addr     missive.Addr
	protocol string
}

func (t target) send(ctx context.Context, data []byte, options ...missive.Option) error {
	return t.node.Send(ctx, t.addr, t.protocol, data, options...)
}

func (t target) request(ctx context.Context, data []byte, options ...missive.Option) ([]byte, error) {
	return t.node.Request(ctx, t.addr, t.protocol, data, options...)
}

// await returns what the scenario's handlers have noted, once that is count entries or more.
func (t target) await(ctx context.Context, count int) (entries []string, err error) {
	query, err := json.Marshal(Query{Topic: t.protocol, Count: count})
	if err != nil {
		return nil, err
	}
	reply, err := t.node.Request(ctx, t.addr, journalProtocol, query)
	if err != nil {
		return nil, fmt.Errorf("wait for the peer to note %d entries: %w", count, err)
	}
	err = json.Unmarshal(reply, &entries)
	return entries, err
}

// wantNoted fails unless the scenario's handlers note just these entries, in this order.
func (t target) wantNoted(ctx context.Context, want ...string) error {
	got, err := t.await(ctx, len(want))
	if err != nil {
		return err
	}
	return wantEntries(got, want)
}

func allScenarios() []scenario { return slices.Concat(everyday, openingScenarios, specialScenarios) }

func (p *Peer) serveScenarios() {
	for _, s := range allScenarios() {
		if s.serve != nil {
			s.serve(server{p.node, protocolOf(s.name), &p.journal})
		}
	}
	p.node.Handle(journalProtocol, p.serveJournal)
}

func (p *Peer) serveJournal(ctx context.Context, m *missive.Message) error {
	var q Query
	if err := json.Unmarshal(m.Data(), &q); err != nil {
		return err
	}
	entries, err := p.journal.await(ctx, q)
	if err != nil {
		return err
	}
	reply, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	return m.Reply(reply)
}

// A Call names a scenario, and the address of its target.
type Call struct{ Scenario, To string }

// Run runs the caller's side of a scenario.
func (p *Peer) Run(c Call, _ *None) error {
	all := allScenarios()
	i := slices.IndexFunc(all, func(s scenario) bool { return s.name == c.Scenario })
	if i < 0 {
		return fmt.Errorf("no scenario is named %q", c.Scenario)
	}
	return withAddr(c.To, func(ctx context.Context, addr missive.Addr) error {
		return all[i].call(ctx, target{p.node, addr, protocolOf(c.Scenario)})
	})
}

// payload returns size bytes that depend on seed alone.
func payload(seed, size int) []byte {
	random := rand.NewPCG(uint64(seed), uint64(size))
	data := make([]byte, 0, size+8)
	for len(data) < size {
		data = binary.LittleEndian.AppendUint64(data, random.Uint64())
	}
	return data[:size]
}

// summary stands for data in a journal or an error.
func summary(data []byte) string {
	return fmt.Sprintf("%d bytes, CRC %08x", len(data), crc32.ChecksumIEEE(data))
}

func summaries(all [][]byte) (entries []string) {
	for _, data := range all {
		entries = append(entries, summary(data))
	}
	return entries
}

func wantData(got, want []byte) error {
	if !slices.Equal(got, want) {
		return fmt.Errorf("got %s, want %s", summary(got), summary(want))
	}
	return nil
}

func wantEntries(got, want []string) error {
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			return fmt.Errorf("entry %d is %q, want %q", i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("got %d entries, want %d", len(got), len(want))
	}
	return nil
}

func wantError(got, want error) error {
	if !errors.Is(got, want) {
		return fmt.Errorf("want the error %q, got: %w", want.Error(), orNone(got))
	}
	return nil
}

// errHandler is what handlers fail with.
var errHandler = errors.New("the handler says no: “ü”")

func wantHandlerError(got error) error {
	if remote, ok := errors.AsType[*missive.RemoteError](got); !ok || !strings.Contains(remote.Message, errHandler.Error()) {
		return fmt.Errorf("want the handler's error, got: %w", orNone(got))
	}
	return nil
}

func orNone(err error) error {
	if err == nil {
		return errors.New("no error")
	}
	return err
}
