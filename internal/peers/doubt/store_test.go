package doubt

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/wire/fault"
)

const protocol = "/test"

var errLost = errors.New("lost")

func add(s *Store, id peer.ID, cause error) {
	s.Add(&fault.DeliveryError{Peer: id, Protocol: protocol, Err: cause})
}

func flush(s *Store, ids ...peer.ID) error { return s.EndFlush(s.BeginFlush(ids)) }

func want(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestSendAndFlushEachGetAReportOnce(t *testing.T) {
	s := NewStore()
	add(s, "a", errLost)
	want(t, s.TakeForSend("a", "/another"), nil)
	want(t, s.TakeForSend("b", protocol), nil)
	want(t, flush(s, "b"), nil)
	want(t, flush(s, "a"), errLost)
	want(t, flush(s), nil)
	if !s.FailsSend("a", protocol) {
		t.Error("Flush has taken the report for Send")
	}
	want(t, s.TakeForSend("a", protocol), errLost)
	want(t, s.TakeForSend("a", protocol), nil)
	if s.count != 0 || len(s.byPeer) != 0 || len(s.flushes) != 0 {
		t.Errorf("the store keeps %+v", s)
	}
}

func TestAnExpiryFailsNoSendAndHidesNoLoss(t *testing.T) {
	s := NewStore()
	add(s, "a", fault.ErrExpired)
	want(t, s.TakeForSend("a", protocol), nil)
	want(t, flush(s), fault.ErrExpired)
	for _, cause := range []error{fault.ErrExpired, errLost, fault.ErrExpired} {
		add(s, "a", cause)
	}
	want(t, s.TakeForSend("a", protocol), errLost)
	want(t, flush(s), errLost)
}

func TestCloseGetsOnlyWhatNoCallHas(t *testing.T) {
	s := NewStore()
	add(s, "a", errLost)
	want(t, s.TakeForSend("a", protocol), errLost)
	want(t, s.TakeForClose(nil), nil)
	want(t, flush(s), errLost)

	add(s, "a", errLost)
	want(t, s.TakeForClose(nil), errLost)
	want(t, flush(s), nil)
	want(t, s.TakeForSend("a", protocol), errLost)
}

func TestAWaitingFlushGetsWhatOthersTake(t *testing.T) {
	s := NewStore()
	all, same, another := s.BeginFlush(nil), s.BeginFlush([]peer.ID{"a"}), s.BeginFlush([]peer.ID{"b"})
	add(s, "a", errLost)
	want(t, s.TakeForClose([]peer.ID{"a"}), errLost)
	want(t, flush(s), nil)
	want(t, s.EndFlush(all), errLost)
	want(t, s.EndFlush(same), errLost)
	want(t, s.EndFlush(another), nil)
}

func TestAnEvictedReportLosesOnlyItsCause(t *testing.T) {
	const extra = 10
	s := NewStore()
	for i := range maxEntries + extra {
		add(s, peer.ID(fmt.Sprint(i)), errLost)
	}
	var evicted []peer.ID
	for i := range maxEntries + extra {
		if id := peer.ID(fmt.Sprint(i)); s.byPeer[id] == nil {
			evicted = append(evicted, id)
		}
	}
	if len(evicted) != extra {
		t.Fatalf("%d reports were evicted", len(evicted))
	}
	for _, id := range evicted {
		if !s.FailsSend(id, protocol) {
			t.Errorf("a Send to %q would not fail", string(id))
		}
		want(t, s.TakeForSend(id, protocol), errForgotten)
		want(t, s.TakeForSend(id, protocol), nil)
	}
	want(t, flush(s, evicted[0]), errForgotten)
	want(t, flush(s, evicted[0]), nil)
	if err := flush(s); !strings.Contains(fmt.Sprint(err), fmt.Sprintf("on %d more channels", extra)) {
		t.Errorf("Flush does not count them: %.100v", err)
	}
	want(t, flush(s), nil)
}
