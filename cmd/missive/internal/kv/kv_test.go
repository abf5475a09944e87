package kv

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/missive/missive/mesh"
)

func merged(t *testing.T, updates ...string) *Map {
	m := New(func(Entry) {})
	for _, update := range updates {
		if _, err := m.Merge([]byte(update)); err != nil {
			t.Fatal(err)
		}
	}
	return m
}

func TestOrderAndRepeatsDoNotMatter(t *testing.T) {
	updates := []string{
		`{"key":"a","value":"old","time":1}`, `{"key":"a","deleted":true,"time":2}`,
		`{"key":"b","value":"x","time":5}`, `{"key":"b","value":"y","time":5,"later":"field"}`,
	}
	forward := merged(t, updates...)
	slices.Reverse(updates)
	backward := merged(t, slices.Concat(updates, updates)...)
	if a, b := forward.Snapshot(), backward.Snapshot(); !bytes.Equal(a[0], b[0]) || len(forward.List("")) != 1 || !bytes.Contains(a[0], []byte("later")) {
		t.Fatalf("%s and %s", a, b)
	}
}

func TestWriteBeatsAFastClock(t *testing.T) {
	m := merged(t, `{"key":"a","value":"theirs","time":9000000000000000000}`)
	update, _ := m.Update(Entry{Key: "a", Value: "ours"})
	m.Merge(update)
	if value, _ := m.Get("a"); value != "ours" {
		t.Fatal(value)
	}
}

func TestWriteThatCannotWinIsAnError(t *testing.T) {
	if update, err := merged(t, `{"key":"a","time":9223372036854775807}`).Update(Entry{Key: "a"}); err == nil {
		t.Fatalf("%s would be lost in silence", update)
	}
}

func TestUpdatesKeepTheirBytes(t *testing.T) {
	m := merged(t, `{"key":"a","time":9000000000000000000}`)
	for want, e := range map[string]Entry{
		`{"key":"a","value":"v","time":9000000000000000001}`:    {Key: "a", Value: "v"},
		`{"key":"a","deleted":true,"time":9000000000000000001}`: {Key: "a", Deleted: true},
	} {
		if got, err := m.Update(e); err != nil || string(got) != want {
			t.Errorf("got %s, %v", got, err)
		}
	}
}

func TestBadUpdateChangesNothing(t *testing.T) {
	for _, bad := range []string{`{`, `{"key":"","time":1}`, `{"key":"b"}`} {
		m := merged(t)
		if _, err := m.Merge([]byte(`{"key":"a","time":1}` + "\n" + bad)); err == nil || len(m.List("")) > 0 {
			t.Errorf("%s was taken", bad)
		}
	}
}

func TestLargeMapComesInParts(t *testing.T) {
	m, other := merged(t), merged(t)
	for i := range 5 {
		update, _ := m.Update(Entry{Key: fmt.Sprint(i), Value: strings.Repeat("\x01", MaxValue)})
		m.Merge(update)
	}
	for _, part := range m.Snapshot() {
		other.Merge(part)
		if len(part) > mesh.MaxMessageSize {
			t.Fatalf("a part of %d bytes", len(part))
		}
	}
	if n := len(other.List("")); n != 5 {
		t.Fatalf("%d entries", n)
	}
}
