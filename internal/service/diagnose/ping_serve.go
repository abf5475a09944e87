package diagnose

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/route"
)

// maxPingStreams is libp2p's limit for each peer: one in use, and one that is closing.
const maxPingStreams = 2

// A PingServer echoes pings.
type PingServer struct {
	router *route.Router

	mu      sync.Mutex
	streams map[peer.ID]int
}

// NewPingServer returns a server whose refusals router counts.
func NewPingServer(router *route.Router) *PingServer {
	return &PingServer{router: router, streams: map[peer.ID]int{}}
}

// Serve serves one stream. Peers end them in any way they like, so none is a failure.
func (v *PingServer) Serve(_ context.Context, stream session.Stream) error {
	id := stream.Session().Identity().Peer
	if !v.admit(id) {
		v.router.Drop(drop.StreamLimit)
		return stream.Reset()
	}
	defer v.release(id)
	var ping [pingSize]byte
	for {
		_, err := io.ReadFull(patient{stream}, ping[:])
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			_, err = patient{stream}.Write(ping[:])
		}
		if err != nil {
			return stream.Reset()
		}
	}
}

func (v *PingServer) admit(id peer.ID) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.streams[id] == maxPingStreams {
		return false
	}
	v.streams[id]++
	return true
}

func (v *PingServer) release(id peer.ID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.streams[id]--
	if v.streams[id] == 0 {
		delete(v.streams, id)
	}
}
