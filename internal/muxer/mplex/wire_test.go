package mplex

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// converse gives input to a muxer that echoes each stream, and returns what it writes.
func converse(t *testing.T, input []byte) (output []byte) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		m := New(ours, 4)
		var all sync.WaitGroup
		var delivered atomic.Int64
		all.Go(func() { output, _ = io.ReadAll(theirs) })
		all.Go(func() { theirs.Write(input) })
		all.Go(func() {
			for s, err := m.AcceptStream(); err == nil; s, err = m.AcceptStream() {
				all.Go(func() {
					n, _ := io.Copy(s, s)
					delivered.Add(n)
					s.Close()
				})
			}
		})
		synctest.Wait()
		m.Close()
		all.Wait()
		if delivered.Load() > int64(len(input)) {
			t.Errorf("delivered %d bytes of %d", delivered.Load(), len(input))
		}
	})
	return output
}

// Stream 1 is opened with a name, written to and ended.
const opening = "\x08\x01n" + "\x0a\x02hi" + "\x0c\x00"

func TestGoldenBytes(t *testing.T) {
	if got := converse(t, []byte(opening)); string(got) != "\x09\x02hi"+"\x0b\x00" {
		t.Errorf("got %q", got)
	}
}

func FuzzMuxer(f *testing.F) {
	for _, seed := range []string{opening, "\x00\x00\x06\x00\x02\x01x", "\x00\x00\x00\x00", "\x07\x00", "\x02\x80\x80\x80\x80\x04"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) { converse(t, input) })
}
