package prop

import (
	"context"

	"github.com/libp2p/go-libp2p/core/peer"
)

type dialledKey struct{}

// Dialling tells a transport that authenticates by itself whom it is to reach. An empty
// id is anybody.
func Dialling(ctx context.Context, id peer.ID) context.Context {
	return context.WithValue(ctx, dialledKey{}, id)
}

// Dialled returns what Dialling has marked ctx with.
func Dialled(ctx context.Context) peer.ID {
	id, _ := ctx.Value(dialledKey{}).(peer.ID)
	return id
}
