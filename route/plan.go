package route

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"github.com/missive/missive/message"
)

const maxLayers = 64

// planner finds the cheapest chain for a need, and remembers it.
type planner struct {
	layers []*layer // deepest first
	mu     sync.Mutex
	plans  map[planKey][]*layer
}

type layer struct {
	Layer
	spec Spec
}

// layerSet has a bit for each of planner.layers.
type layerSet uint64

type planKey struct {
	has, need  message.Props
	via, avoid layerSet
	first      int
}

func (p *planner) init(layers []Layer) error {
	if len(layers) > maxLayers {
		return fmt.Errorf("%d layers: the limit is %d", len(layers), maxLayers)
	}
	for _, l := range layers {
		spec := l.Spec()
		clash := func(other *layer) bool { return other.spec.Name == spec.Name && other.spec.suits(spec.Needs) }
		if spec.Name == "" || slices.ContainsFunc(p.layers, clash) {
			return fmt.Errorf("layer %T needs a name of its own, not %q", l, spec.Name)
		}
		p.layers = append(p.layers, &layer{l, spec})
	}
	// Both ends must stack equal depths alike, whatever order they were registered in.
	slices.SortFunc(p.layers, func(a, b *layer) int {
		return cmp.Or(cmp.Compare(b.spec.Depth, a.spec.Depth), cmp.Compare(a.spec.Name, b.spec.Name))
	})
	p.plans = map[planKey][]*layer{}
	return nil
}

// index finds a layer by name, or returns -1. Of two, it takes the one that suits a
// carrier which provides has.
func (p *planner) index(name string, has message.Props) int {
	found := -1
	for i, l := range p.layers {
		if l.spec.Name == name && (found < 0 || l.spec.suits(has)) {
			found = i
		}
	}
	return found
}

// plan returns the layers, lowest first, to put on a carrier named over that
// provides has. Only layers from index first on are considered.
func (p *planner) plan(over string, has message.Props, need Need, first int) ([]*layer, error) {
	key := planKey{has: has, need: need.Props, first: first}
	for _, name := range need.Via {
		i := p.index(name, has)
		if i < first {
			return nil, &PlanError{Over: over, Has: has, Layer: name}
		}
		key.via |= 1 << i
	}
	for _, name := range need.Avoid {
		if i := p.index(name, has); i >= 0 {
			key.avoid |= 1 << i
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if plan, ok := p.plans[key]; ok {
		return plan, nil
	}
	plan, err := p.search(key)
	if err != nil {
		err.Over, err.Has = over, has
		return nil, err
	}
	if len(p.plans) > 1024 { // peers choose the layers of their channels
		clear(p.plans)
	}
	p.plans[key] = plan
	return plan, nil
}

// A candidate is the cheapest way found so far to reach a set of properties.
type candidate struct {
	has    message.Props
	cost   int
	layers layerSet
}

// search goes up through the layers. At each it extends every candidate that the
// layer can lie on, and keeps the cheapest for each resulting set of properties.
func (p *planner) search(key planKey) ([]*layer, *PlanError) {
	found := []candidate{{has: key.has}}
	for i := key.first; i < len(p.layers); i++ {
		spec, bit := &p.layers[i].spec, layerSet(1)<<i
		var next []candidate
		if key.via&bit == 0 {
			next = slices.Clone(found)
		}
		for _, c := range found {
			if key.avoid&bit == 0 && lacks(c.has, spec.Needs) == 0 {
				next = keepCheapest(next, candidate{spec.above(c.has), c.cost + max(spec.Cost, 1), c.layers | bit})
			}
		}
		if len(next) == 0 {
			return nil, &PlanError{Layer: spec.Name}
		}
		found = next
	}
	shortfall := func(c candidate) int { return bits.OnesCount64(uint64(lacks(c.has, key.need))) }
	best := slices.MinFunc(found, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(shortfall(a), shortfall(b)), cmp.Compare(a.cost, b.cost))
	})
	if missing := lacks(best.has, key.need); missing != 0 {
		return nil, &PlanError{Missing: missing}
	}
	var plan []*layer
	for i, l := range p.layers {
		if best.layers&(1<<i) != 0 {
			plan = append(plan, l)
		}
	}
	return plan, nil
}

func keepCheapest(found []candidate, c candidate) []candidate {
	i := slices.IndexFunc(found, func(other candidate) bool { return other.has == c.has })
	if i < 0 {
		return append(found, c)
	}
	if c.cost < found[i].cost {
		found[i] = c
	}
	return found
}

// lacks returns what has is short of. MergeSplit counts the other way round: it
// is a fault where it is present and not permitted.
func lacks(has, need message.Props) message.Props {
	return need&^has&^message.MergeSplit | has&^need&message.MergeSplit
}

// above returns the properties on top of the layer, given those below it.
func (s *Spec) above(below message.Props) message.Props { return below&^s.Removes | s.Provides }

// suits reports whether the layer is for the same kind of carrier as below: a byte
// stream, or one that keeps boundaries.
func (s *Spec) suits(below message.Props) bool { return (s.Needs^below)&message.MergeSplit == 0 }
