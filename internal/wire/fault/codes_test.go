package fault_test

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

func TestCodesOfErrors(t *testing.T) {
	const none = -1
	for _, c := range []struct {
		err          error
		reset, close int64
	}{
		{nil, none, none},
		{fault.ErrReset, none, none},
		{fault.ClosedError(42), none, none},
		{route.ErrTimeout, none, none},
		{fault.Code(42), none, none},
		{fault.PeerReset(0), 0, none},
		{fault.MayHaveRun(fault.NotRun(fault.PeerReset(42))), 42, none},
		{fault.PeerReset(math.MaxUint32 + 1), 0x1009, none},
		{route.ErrPeerClosed, none, 0},
		{fmt.Errorf("request: %w", fault.PeerClosed(0x1002)), none, 0x1002},
		{fault.PeerClosed(math.MaxUint32 + 1), none, 0x1008},
		{fault.ErrFull, none, 0x1001},
		{fault.ErrOverLimit, none, 0x1001},
		{&fault.StatusError{Status: "ERR_LIMIT"}, none, 0x1001},
		{fault.OfCarrier(fault.PeerReset(42)), none, none},
		{fault.OfCarrier(fault.Kick("by the relay")), none, none},
	} {
		codeOr := func(code uint32, byPeer bool) int64 {
			if !byPeer {
				return none
			}
			return int64(code)
		}
		if reset, closed := codeOr(fault.ResetCode(c.err)), codeOr(fault.CloseCode(c.err)); reset != c.reset || closed != c.close {
			t.Errorf("%v: reset %#x, close %#x", c.err, reset, closed)
		}
	}
	if !errors.Is(fault.OfCarrier(fault.PeerReset(0x1002)), route.ErrLimit) {
		t.Error("a carrier's error no longer matches its condition")
	}
}
