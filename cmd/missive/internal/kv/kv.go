// Package kv is a key-value map that a mesh can replicate. Of two writes to a key, the
// one with the later time wins.
package kv

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/missive/missive/mesh"
)

// Limits, in bytes.
const (
	MaxKey   = 1 << 10
	MaxValue = 64 << 10
	maxLine  = mesh.MaxMessageSize / 2
)

// An Entry is the latest write to a key. An update is entries, as lines of JSON.
type Entry struct {
	Key     string `json:"key"`
	Value   string `json:"value,omitempty"`
	Deleted bool   `json:"deleted,omitempty"`
	Time    int64  `json:"time"` // in microseconds since 1970

	line []byte // as it came, with any fields of later versions
}

func (e Entry) check() error {
	switch {
	case e.Key == "" || len(e.Key) > MaxKey:
		return fmt.Errorf("a key is 1 to %d bytes, not %d", MaxKey, len(e.Key))
	case len(e.Value) > MaxValue || len(e.line) > maxLine:
		return fmt.Errorf("a value is at most %d bytes", MaxValue)
	case !utf8.ValidString(e.Key) || !utf8.ValidString(e.Value):
		return errors.New("keys and values are UTF-8 text")
	case e.Time <= 0:
		return errors.New("an entry has no time")
	}
	return nil
}

// A Map is a [mesh.State].
type Map struct {
	changed func(Entry)
	mu      sync.Mutex
	entries map[string]Entry
}

// New returns an empty map, which calls changed, in order and under its lock, with
// each write that wins.
func New(changed func(Entry)) *Map { return &Map{changed: changed, entries: map[string]Entry{}} }

// Empty implements mesh.State.
func (*Map) Empty() mesh.State { return New(func(Entry) {}) }

// Update returns the update that writes e. It outbids the entry that the map holds,
// even if that came from a clock ahead of ours.
func (m *Map) Update(e Entry) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	held := m.entries[e.Key].Time
	if held == math.MaxInt64 {
		return nil, fmt.Errorf("key %.64q was written with the last time there is, which no write can beat", e.Key)
	}
	e.Time = max(time.Now().UnixMicro(), held+1)
	if err := e.check(); err != nil {
		return nil, err
	}
	return json.Marshal(e)
}

// Merge implements mesh.State. It takes all of an update or none.
func (m *Map) Merge(update []byte) (news []byte, err error) {
	var entries []Entry
	for line := range bytes.Lines(update) {
		e := Entry{line: bytes.Clone(bytes.TrimSpace(line))}
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, err
		}
		if err := e.check(); err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range entries {
		if held := m.entries[e.Key]; cmp.Or(cmp.Compare(e.Time, held.Time), bytes.Compare(e.line, held.line)) > 0 {
			m.entries[e.Key], news = e, append(append(news, e.line...), '\n')
			m.changed(e)
		}
	}
	return news, nil
}

// Snapshot implements mesh.State. Every release must cut it alike, or their digests differ.
func (m *Map) Snapshot() [][]byte { return m.Parts(maxLine - 1) }

// Parts returns updates that add up to the map. Each ends with the line that brings it to size.
func (m *Map) Parts(size int) (parts [][]byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.sorted(func(Entry) bool { return true }) {
		if len(parts) == 0 || len(parts[len(parts)-1]) >= size {
			parts = append(parts, nil)
		}
		last := &parts[len(parts)-1]
		*last = append(append(*last, e.line...), '\n')
	}
	return parts
}

// sorted returns the entries that suit, in order of key.
func (m *Map) sorted(suits func(Entry) bool) []Entry {
	var keys []string
	for key, e := range m.entries {
		if suits(e) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	entries := make([]Entry, len(keys))
	for i, key := range keys {
		entries[i] = m.entries[key]
	}
	return entries
}

// Get returns a key's value.
func (m *Map) Get(key string) (value string, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e, ok := m.entries[key]
	return e.Value, ok && !e.Deleted
}

// List returns the entries whose keys have a prefix, in order.
func (m *Map) List(prefix string) []Entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.list(prefix)
}

// Replay calls changed with what List returns, with no newer write in between.
func (m *Map) Replay(prefix string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.list(prefix) {
		m.changed(e)
	}
}

func (m *Map) list(prefix string) []Entry {
	return m.sorted(func(e Entry) bool { return !e.Deleted && strings.HasPrefix(e.Key, prefix) })
}
