package seen

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"
)

func TestEachNumberIsNewOnce(t *testing.T) {
	var n Numbers
	random := rand.New(rand.NewPCG(1, 2))
	for base := uint64(1); base < 20000; base += 1000 {
		for _, i := range random.Perm(500) { // overtaken, and with gaps that never fill
			if number := base + uint64(i); n.Add(7, number) != nil || !errors.Is(n.Add(7, number), ErrDuplicate) {
				t.Fatalf("number %d", number)
			}
		}
	}
	if len(n.recent) > numbersKept || n.Add(7, 1) == nil || n.Add(6, 1<<40) == nil || n.Add(8, 1) != nil || n.Add(7, 1<<40) == nil {
		t.Fatalf("%d kept, above %d", len(n.recent), n.floor)
	}
}

func TestHashesAreForgottenInTimeAndNotForRoom(t *testing.T) {
	var h Hashes
	now, added, refused := time.Now(), 0, 0
	for range 25 {
		now = now.Add(time.Second)
		if h.Add(now, 0) == nil {
			added++
		}
	}
	for i := range uint64(3 * hashesKept) {
		if errors.Is(h.Add(now, i), ErrFull) {
			refused++
		}
	}
	if added != 3 || refused != 2*hashesKept || !errors.Is(h.Add(now, 1), ErrDuplicate) {
		t.Fatalf("new %d times, and %d refused", added, refused)
	}
}
