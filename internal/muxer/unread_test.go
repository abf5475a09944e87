package muxer

import (
	"errors"
	"testing"

	"github.com/missive/missive/route"
)

func TestUnreadIsCountedOnceAndReleased(t *testing.T) {
	var u Unread
	total := 0
	u.Meter(func(change, unread int) error {
		total += change
		if change > 0 && unread > 100 {
			return route.ErrLimit
		}
		return nil
	})
	want := func(step string, n int, err error) {
		t.Helper()
		if total != n || err != nil {
			t.Fatalf("%s: %d bytes are counted, and not %d: %v", step, total, n, err)
		}
	}
	want("an unknown stream", 0, u.Received(1, 10))
	u.Open(1)
	u.Open(2)
	want("in order", 10, u.Received(1, 10))
	want("by offset", 60, u.ReceivedUpTo(2, 50))
	want("sent again", 60, u.ReceivedUpTo(2, 30))
	u.Read(1, 20)
	want("reading what came before Open", 50, nil)
	want("more after that", 55, u.Received(1, 5))
	if err := u.ReceivedUpTo(2, 101); !errors.Is(err, route.ErrLimit) {
		t.Fatalf("past the limit: %v", err)
	}
	u.Forget(2)
	want("forgotten", 5, u.ReceivedUpTo(2, 200))
	u.Close()
	u.Open(3)
	want("closed", 0, u.Received(3, 10))
}
