package numbered

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestNumberedAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var table Table[uint64]
	model := map[uint64]*uint64{}
	var live []uint64
	for number := range uint64(20_000) {
		table.Add(number, &number)
		model[number], live = &number, append(live, number)
		for len(live) > 0 && random.IntN(int(number)/20+2) < len(live) { // ever more stay, and collide
			i := random.IntN(len(live))
			table.Remove(live[i])
			delete(model, live[i])
			live = slices.Delete(live, i, i+1)
		}
		for _, n := range []uint64{number, number + 1, random.Uint64N(number + 1), number - random.Uint64N(600)} {
			if table.Get(n) != model[n] || table.count != len(model) {
				t.Fatalf("at %d: number %d, or the count of %d, is wrong", number, n, table.count)
			}
		}
	}
	var removed []uint64
	for value := range table.All() {
		removed = append(removed, *value)
		table.Remove(*value)
	}
	slices.Sort(removed)
	if len(removed) == 0 || !slices.Equal(removed, slices.Sorted(maps.Keys(model))) || table.count != 0 {
		t.Errorf("all gave %d of %d", len(removed), len(model))
	}
}
