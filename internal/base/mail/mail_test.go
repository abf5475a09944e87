package mail

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/work"
	"github.com/missive/missive/message"
)

var serial = message.NewKey[int]("serial")

func source(n int) ma.Multiaddr { return ma.StringCast(fmt.Sprint("/ip4/192.0.2.1/udp/", n)) }

func datagram(from, number, size int) []*message.Message {
	m := message.New(make([]byte, size))
	m.Data()[0] = byte(number)
	m.Context().SetSource(source(from))
	serial.Set(m.Context(), number)
	return []*message.Message{m}
}

func newOffice(t *testing.T, deliver func(*message.Message)) *Office[int] {
	workers := new(work.Pool)
	o := NewOffice(workers, func(_ int, batch []*message.Message) { deliver(batch[0]) })
	t.Cleanup(func() {
		o.Wait()
		workers.Close()
		if o.Open() != 0 || o.established != maxEstablished || o.strangers != maxStrangers {
			t.Errorf("%d boxes are left, and room for %d and %d bytes", o.Open(), o.established, o.strangers)
		}
	})
	return o
}

func TestEachSourceKeepsItsOrderAndWaitsForNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		got, release := map[string][]int{}, make(chan struct{})
		o := newOffice(t, func(m *message.Message) {
			from := m.Context().Source()
			if from.Equal(source(1)) {
				<-release
			}
			number, _ := serial.Get(m.Context())
			if m.Data()[0] != byte(number) {
				t.Errorf("datagram %d was not copied", number)
			}
			mu.Lock()
			defer mu.Unlock()
			got[from.String()] = append(got[from.String()], number)
		})
		var want []int
		for n := range 200 {
			want = append(want, n)
			for from := 1; from <= 2; from++ {
				batch := datagram(from, n, 10)
				o.Post(0, batch, true)
				batch[0].Data()[0]++
			}
		}
		synctest.Wait()
		if !slices.Equal(got[source(2).String()], want) || !o.Has(0, source(1)) || o.Has(0, source(2)) {
			t.Errorf("while the first source was held up: %v", got)
		}
		close(release)
		synctest.Wait()
		if !slices.Equal(got[source(1).String()], want) {
			t.Errorf("afterwards: %v", got)
		}
	})
}

func TestAFloodLeavesRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		o := newOffice(t, func(*message.Message) { <-release })
		const size = 32 << 10
		fill := func(from int) (bytes int) {
			for bytes <= maxStrangers && o.Post(0, datagram(from, 0, size), false) {
				bytes += size
			}
			return bytes
		}
		first, second := fill(1), fill(2)
		if first > maxStrangers/4 || second < first/2 {
			t.Errorf("one source took %d bytes, and the next %d", first, second)
		}
		total := first + second
		for from := 3; from < 1000; from++ {
			total += fill(from)
		}
		if total > maxStrangers || fill(1000) > 0 {
			t.Errorf("strangers took %d bytes", total)
		}
		if !o.Post(0, datagram(1001, 0, size), true) {
			t.Error("strangers have shut an established peer out")
		}
	})
}
