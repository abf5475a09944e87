package kv

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestListsAreInOrderBetweenWrites(t *testing.T) {
	m, model, random := merged(t), map[string]string{}, rand.New(rand.NewPCG(1, 2))
	for i := range 2000 {
		e := Entry{Key: fmt.Sprint(random.IntN(500)), Value: fmt.Sprint(i), Deleted: random.IntN(4) == 0}
		update, _ := m.Update(e)
		m.Merge(update)
		model[e.Key] = e.Value
		if e.Deleted {
			delete(model, e.Key)
		}
		if random.IntN(10) > 0 {
			continue
		}
		prefix := e.Key[:random.IntN(2)]
		want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
		if got := m.List(prefix); !slices.EqualFunc(got, want, func(e Entry, key string) bool { return e.Key == key && e.Value == model[key] }) {
			t.Fatalf("after %d writes, %q lists %v, want %v", i, prefix, got, want)
		}
	}
}
