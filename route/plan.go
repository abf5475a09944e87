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
	bit  layerSet
	// paired is set if another layer has the same name, for the other kind of carrier.
	paired bool
}

// layerSet has a bit for each of planner.layers.
type layerSet uint64

type planKey struct {
	has, need        message.Props
	via, avoid, with layerSet
	first            int // only layers from this index on are considered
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
		p.layers = append(p.layers, &layer{Layer: l, spec: spec})
	}
	// Both ends must stack equal depths alike, whatever order they were registered in.
	slices.SortFunc(p.layers, func(a, b *layer) int {
		return cmp.Or(cmp.Compare(b.spec.Depth, a.spec.Depth), cmp.Compare(a.spec.Name, b.spec.Name))
	})
	for i, l := range p.layers {
		l.bit = 1 << i
	}
	for _, l := range p.layers {
		l.paired = p.named(l.spec.Name) != l.bit
	}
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

// named returns the layers that have any of the names.
func (p *planner) named(names ...string) (set layerSet) {
	for _, l := range p.layers {
		if slices.Contains(names, l.spec.Name) {
			set |= l.bit
		}
	}
	return set
}

// A carrier is what a plan is to lie on.
type carrier struct {
	name  string
	has   message.Props
	first int      // the index of the deepest layer that may go on it
	spent layerSet // the layers of earlier needs' With
}

// plan returns the layers, lowest first, that give need on a carrier.
func (p *planner) plan(over carrier, need Need) ([]*layer, error) {
	key := planKey{has: over.has, need: need.Props, with: p.named(need.With...), first: over.first}
	key.avoid = over.spent &^ key.with
	for _, name := range need.With {
		if p.named(name) == 0 {
			return nil, &PlanError{Over: over.name, Has: over.has, Layer: name}
		}
	}
	for _, name := range need.Via {
		i := p.index(name, over.has)
		if i < over.first {
			return nil, &PlanError{Over: over.name, Has: over.has, Layer: name}
		}
		key.via |= 1 << i
	}
	for _, name := range need.Avoid {
		if i := p.index(name, over.has); i >= 0 {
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
		err.Over, err.Has = over.name, over.has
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
	for _, l := range p.layers[key.first:] {
		found = key.extend(found, l)
		if len(found) == 0 {
			return nil, &PlanError{Layer: l.spec.Name}
		}
	}
	shortfall := func(c candidate) int { return bits.OnesCount64(uint64(lacks(c.has, key.need))) }
	best := slices.MinFunc(found, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(shortfall(a), shortfall(b)), cmp.Compare(a.cost, b.cost))
	})
	if missing := lacks(best.has, key.need); missing != 0 {
		return nil, &PlanError{Missing: missing}
	}
	var plan []*layer
	for _, l := range p.layers {
		if best.layers&l.bit != 0 {
			plan = append(plan, l)
		}
	}
	return plan, nil
}

// extend returns the candidates that there are once l has been considered.
func (key *planKey) extend(found []candidate, l *layer) []candidate {
	via, with := key.via&l.bit != 0, key.with&l.bit != 0
	var next []candidate
	if !via && !with {
		next = slices.Clone(found)
	}
	for _, c := range found {
		fits := key.avoid&l.bit == 0 && lacks(c.has, l.spec.Needs) == 0
		extended := candidate{l.spec.above(c.has), c.cost, c.layers | l.bit}
		switch {
		case with && fits && (!l.paired || l.spec.suits(c.has)): // free, or the search would steer round it
			next = keepCheapest(next, extended)
		case with && !via:
			next = keepCheapest(next, c)
		case fits:
			extended.cost += max(l.spec.Cost, 1)
			next = keepCheapest(next, extended)
		}
	}
	return next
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
