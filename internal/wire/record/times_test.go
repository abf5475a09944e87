package record_test

import (
	"bytes"
	"testing"

	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
)

// Whatever CutTimes takes gives limits that can be added to a time, and that survive being sent on.
func FuzzCutTimes(f *testing.F) {
	for _, seed := range []string{"\x07\x01\x02\x00data", "\x07\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x05\x01\x00", "\x07\x80", "\x00data"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		times, inner, err := record.CutTimes(data)
		if err != nil || len(inner) == len(data) {
			return
		}
		m := message.New(inner)
		times.Push(m)
		again, innerAgain, err := record.CutTimes(m.Data())
		if times.Lifetime < 0 || times.Timeout < 0 || err != nil || again != times || !bytes.Equal(innerAgain, inner) {
			t.Errorf("%v became %v (%v)", times, again, err)
		}
	})
}
