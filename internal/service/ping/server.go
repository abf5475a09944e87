package ping

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/session"
)

const (
	// maxStreams is libp2p's limit for each peer: one in use, and one that is closing.
	maxStreams = 2
	// idleTimeout is how long a served stream may wait for a ping, or for room for its echo.
	idleTimeout = time.Minute
)

// A Host is what a Server needs of its node.
type Host interface {
	// Drop counts a refusal.
	Drop(reason string)
}

// A Server echoes pings.
type Server struct {
	host Host

	mu      sync.Mutex
	streams map[peer.ID]int
}

// NewServer returns a server with no streams.
func NewServer(host Host) *Server {
	return &Server{host: host, streams: map[peer.ID]int{}}
}

// Serve serves one stream. Peers end them in any way they like, so none is a failure.
func (v *Server) Serve(_ context.Context, stream session.Stream) error {
	id := stream.Session().Identity().Peer
	reserved := v.reserve(id)
	if !reserved {
		v.host.Drop(drop.StreamLimit)
		return stream.Reset()
	}
	defer v.release(id)
	var ping [pingSize]byte
	for {
		_ = stream.SetReadDeadline(time.Now().Add(idleTimeout)) // the read reports a failure
		_, err := io.ReadFull(stream, ping[:])
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			_ = stream.SetWriteDeadline(time.Now().Add(idleTimeout)) // the write reports a failure
			_, err = stream.Write(ping[:])
		}
		if err != nil {
			return stream.Reset()
		}
	}
}

func (v *Server) reserve(id peer.ID) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.streams[id] == maxStreams {
		return false
	}
	v.streams[id]++
	return true
}

func (v *Server) release(id peer.ID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.streams[id]--
	if v.streams[id] == 0 {
		delete(v.streams, id)
	}
}
