package message

import (
	"fmt"
	"strings"
	"sync"
)

// Props is a set of properties: what a route provides, or what a sender requires.
type Props uint64

// The properties that every node knows.
const (
	// Reliable messages arrive once, or the connection fails.
	Reliable Props = 1 << iota
	// Ordered messages never arrive after one that was sent later.
	Ordered
	// FlowControl holds a sender to what its receiver takes.
	FlowControl
	// CongestionControl holds a sender to what the network carries.
	CongestionControl
	// Encrypted messages are secret, and their sender is authenticated.
	Encrypted
	// MergeSplit means that boundaries between messages may move. In a
	// requirement it is a permission: without it, boundaries must be kept.
	MergeSplit
	// Acknowledged routes settle each message's [Receipt].
	Acknowledged
)

var registry = struct {
	sync.Mutex
	names []string
}{names: []string{"reliable", "ordered", "flow control", "congestion control", "encrypted", "merge/split", "acknowledged"}}

// NewProperty defines a property for a layer to provide. Call it once, from a
// package-level variable. It panics when a program defines more than fit in Props.
func NewProperty(name string) Props {
	registry.Lock()
	defer registry.Unlock()
	if len(registry.names) == 64 {
		panic(fmt.Sprintf("message: no room for property %q: there are 64 already", name))
	}
	registry.names = append(registry.names, name)
	return 1 << (len(registry.names) - 1)
}

// Has reports whether p holds all of q.
func (p Props) Has(q Props) bool { return p&q == q }

// String lists the properties by name.
func (p Props) String() string {
	registry.Lock()
	defer registry.Unlock()
	var names []string
	for i, name := range registry.names {
		if p&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return "none"
	}
	return strings.Join(names, ", ")
}
