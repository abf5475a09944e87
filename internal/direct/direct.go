// Package direct is the pause by which a large transfer keeps off a relay. On a fast link,
// megabytes would otherwise cross that before a hole is punched.
package direct

import (
	"context"
	"time"

	"github.com/missive/missive"
)

// Allowance is how many bytes may go before the pause: half of what go-libp2p's relay carries.
const Allowance = 64 << 10

const pause = 3 * time.Second

// Await waits a while for a direct path. It returns at once if there is one, or the peer is known not to punch.
func Await(ctx context.Context, node *missive.Node, to missive.Addr) {
	ctx, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	_ = node.ConnectDirect(ctx, to) // the relay serves then
}
