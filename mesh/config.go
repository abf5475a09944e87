package mesh

import (
	"cmp"
	"fmt"
	"log/slog"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/mesh/internal/graph"
	"github.com/missive/missive/mesh/internal/wire"
)

// Config describes a peer's part in a mesh. With neither Secret nor Admit, any peer
// that can connect to the node may join.
type Config struct {
	// Name tells meshes apart, on one node and between nodes. Empty is "default".
	Name string

	// Secret, if set, must be proved by each neighbour.
	Secret Secret
	// Admit, if set, is asked about each neighbour, and about the author of each record
	// and message. It must be quick, and must not call the mesh. See [missive.AllowOnly].
	Admit func(peer.ID) error

	// MinNeighbours is how many links the peer seeks, and MaxNeighbours how many it
	// will have: 3 and 16, and at most 256.
	MinNeighbours, MaxNeighbours int
	// NoDiscovery has the peer dial only the addresses given to [Mesh.Join].
	NoDiscovery bool
	// RepairInterval is how often the peer compares its state with a neighbour's: 10 s.
	RepairInterval time.Duration

	// Logger gets callbacks' panics as errors, and the rest at debug level. Nil is [slog.Default].
	Logger *slog.Logger
}

func (c Config) withDefaults() (Config, error) {
	c.Name = cmp.Or(c.Name, "default")
	c.MaxNeighbours = cmp.Or(c.MaxNeighbours, max(16, c.MinNeighbours))
	c.MinNeighbours = cmp.Or(c.MinNeighbours, min(3, c.MaxNeighbours))
	c.RepairInterval = cmp.Or(c.RepairInterval, 10*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("mesh", c.Name)
	if c.Admit == nil {
		c.Admit = func(peer.ID) error { return nil }
	}
	switch {
	case c.MinNeighbours < 1 || c.MinNeighbours > c.MaxNeighbours || c.MaxNeighbours > graph.MaxLinks:
		return c, fmt.Errorf("%d to %d neighbours: that is not a range within 1 to %d", c.MinNeighbours, c.MaxNeighbours, graph.MaxLinks)
	case c.RepairInterval < 0:
		return c, fmt.Errorf("the repair interval, %v, is negative", c.RepairInterval)
	}
	return c, checkName("mesh", c.Name)
}

func checkName(of, name string) error {
	if name == "" || len(name) > wire.MaxName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%s %.64q: a name is 1 to %d bytes of text, with no control characters", of, name, wire.MaxName)
	}
	return nil
}
