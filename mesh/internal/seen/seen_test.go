package seen

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestEachNumberIsNewOnce(t *testing.T) {
	var n Numbers
	random := rand.New(rand.NewPCG(1, 2))
	for base := uint64(1); base < 20000; base += 1000 {
		for _, i := range random.Perm(500) { // overtaken, and with gaps that never fill
			if number := base + uint64(i); !n.Add(7, number) || n.Add(7, number) {
				t.Fatalf("number %d", number)
			}
		}
	}
	if len(n.recent) > numbersKept || n.Add(7, 1) || n.Add(6, 1<<40) || !n.Add(8, 1) || n.Add(7, 1<<40) {
		t.Fatalf("%d kept, above %d", len(n.recent), n.floor)
	}
}

func TestHashesAreForgotten(t *testing.T) {
	var h Hashes
	start, news := time.Now(), 0
	for second := range 25 {
		if h.Add(start.Add(time.Duration(second)*time.Second), [32]byte{}) {
			news++
		}
	}
	for i := range 3 * hashesKept {
		h.Add(start, [32]byte{byte(i), byte(i >> 8)})
	}
	if news != 3 || len(h.young)+len(h.old) > 2*hashesKept {
		t.Fatalf("new %d times, and %d kept", news, len(h.young)+len(h.old))
	}
}
