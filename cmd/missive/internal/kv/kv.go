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
	"sort"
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
	entries map[string]*Entry
	// Each entry is in one of these, so that a snapshot sorts only keys that are new.
	ordered, added []*Entry
}

// New returns an empty map, which calls changed, in order and under its lock, with
// each write that wins.
func New(changed func(Entry)) *Map { return &Map{changed: changed, entries: map[string]*Entry{}} }

// Empty implements mesh.State.
func (*Map) Empty() mesh.State { return New(func(Entry) {}) }

// Update returns the update that writes e. Its time is later than that of the entry that the map
// holds, even if that came from a clock ahead of ours.
func (m *Map) Update(e Entry) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	held := m.get(e.Key).Time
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
func (m *Map) Merge(update []byte) (changes []byte, err error) {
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
		if held := m.get(e.Key); cmp.Or(cmp.Compare(e.Time, held.Time), bytes.Compare(e.line, held.line)) > 0 {
			m.put(e)
			changes = append(append(changes, e.line...), '\n')
			m.changed(e)
		}
	}
	return changes, nil
}

// Snapshot implements mesh.State. Every release must cut it alike, or their digests differ.
func (m *Map) Snapshot() [][]byte { return m.Parts(maxLine - 1) }

// Parts returns updates that add up to the map. Each ends with the line that brings it to size.
func (m *Map) Parts(size int) (parts [][]byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.sorted() {
		if len(parts) == 0 || len(parts[len(parts)-1]) >= size {
			parts = append(parts, nil)
		}
		last := &parts[len(parts)-1]
		*last = append(append(*last, e.line...), '\n')
	}
	return parts
}

// get returns the zero Entry for a key that was never written.
func (m *Map) get(key string) Entry {
	if e := m.entries[key]; e != nil {
		return *e
	}
	return Entry{}
}

func (m *Map) put(e Entry) {
	held := m.entries[e.Key]
	if held == nil {
		held = new(Entry)
		m.entries[e.Key] = held
		m.added = append(m.added, held)
	}
	*held = e
}

func compareKey(e *Entry, key string) int { return strings.Compare(e.Key, key) }

// sorted returns all entries, in order of key.
func (m *Map) sorted() []*Entry {
	if len(m.added) == 0 {
		return m.ordered
	}
	slices.SortFunc(m.added, func(a, b *Entry) int { return compareKey(a, b.Key) })
	all, rest := make([]*Entry, 0, len(m.entries)), m.ordered
	for _, e := range m.added {
		before, _ := slices.BinarySearchFunc(rest, e.Key, compareKey)
		all, rest = append(append(all, rest[:before]...), e), rest[before:]
	}
	all = append(all, rest...)
	m.ordered, m.added = all, nil
	return m.ordered
}

// Get returns a key's value.
func (m *Map) Get(key string) (value string, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.get(key)
	return e.Value, e.Key != "" && !e.Deleted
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
	all := m.sorted()
	first, _ := slices.BinarySearchFunc(all, prefix, compareKey)
	all = all[first:]
	count := sort.Search(len(all), func(i int) bool { return !strings.HasPrefix(all[i].Key, prefix) })
	entries := make([]Entry, 0, count)
	for _, e := range all[:count] {
		if !e.Deleted {
			entries = append(entries, *e)
		}
	}
	return entries
}
