// Package autonat learns from a peer which of a node's addresses are public: the peer dials them from
// a new socket, under a new id. The protocol is libp2p's AutoNAT v2, so either end may be a libp2p peer.
package autonat

import (
	"context"
	"time"
)

const (
	requestProtocol  = "/libp2p/autonat/2/dial-request"
	dialBackProtocol = "/libp2p/autonat/2/dial-back"

	maxMessage = 8 << 10
	// exchangeTime bounds a request and its answer. Go-libp2p dials for up to 10 s.
	exchangeTime = 15 * time.Second
)

// resetAfter ends a stream's reads and writes when ctx ends, unless stop is called first.
func resetAfter(ctx context.Context, s interface{ Reset() error }) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = s.Reset() }) // they report it
}
