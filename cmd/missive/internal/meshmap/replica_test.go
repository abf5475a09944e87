package meshmap

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/kv"
	"github.com/missive/missive/mesh"
	"github.com/missive/missive/missivetest"
)

func startReplica(t *testing.T, network *missivetest.Network) (*replica, missive.Addr) {
	node := network.Host().Node(t, missive.Config{Listen: []string{"127.0.0.1:4001"}})
	m, err := mesh.New(node, mesh.Config{})
	if err != nil {
		t.Fatal(err)
	}
	r, err := newReplica(m, node.ID(), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return r, node.Addr()
}

// startFullReplica returns the first member of a mesh, whose map has that many values of 64 KiB.
func startFullReplica(t *testing.T, network *missivetest.Network, values int) (*replica, missive.Addr) {
	r, addr := startReplica(t, network)
	if err := r.join(t.Context(), nil); err != nil {
		t.Fatal(err)
	}
	for i := range values {
		if err := r.write(kv.Entry{Key: fmt.Sprint(i), Value: strings.Repeat(fmt.Sprintf("%08d", i), kv.MaxValue/8)}); err != nil {
			t.Fatal(err)
		}
	}
	return r, addr
}

func TestReplicaFetchesTheMapOnce(t *testing.T) {
	for _, speed := range []int{100e6, 1e6} {
		synctest.Test(t, func(t *testing.T) {
			network := missivetest.NewNetwork(missivetest.Link{Delay: 5 * time.Millisecond, BitsPerSecond: speed})
			_, seed := startFullReplica(t, network, 32)
			var sent atomic.Int64
			network.SetFilter(func(p missivetest.Packet) bool {
				sent.Add(int64(len(p.Data)))
				return true
			})
			r, _ := startReplica(t, network)
			if err := r.join(t.Context(), []missive.Addr{seed}); err != nil || len(r.data.List("")) != 32 {
				t.Fatalf("%d keys: %v", len(r.data.List("")), err)
			}
			time.Sleep(2 * time.Minute)
			if total := sent.Load(); total > 3<<20 {
				t.Errorf("at %d bit/s, a map of 2 MiB took %d bytes", speed, total)
			}
		})
	}
}

func TestReplicaNoticesAPartThatWasLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: 5 * time.Millisecond})
		full, seed := startFullReplica(t, network, 16)
		// The seed's answers pass through a member that loses the first part.
		lossy, lossyAddr := startReplica(t, network)
		r, _ := startReplica(t, network)
		lossy.channel.Close()
		lost := false
		channel := make(chan *mesh.Channel, 1)
		opened, err := lossy.mesh.Open("map/1", mesh.ChannelConfig{OnUnicast: func(ctx context.Context, from peer.ID, data []byte) error {
			c := <-channel
			channel <- c
			if from == r.self {
				return c.Unicast(ctx, full.self, data)
			}
			if !lost {
				lost = true
				return nil
			}
			return c.Unicast(ctx, r.self, data)
		}})
		if err != nil {
			t.Fatal(err)
		}
		channel <- opened
		if err := lossy.mesh.Join(t.Context(), seed); err != nil {
			t.Fatal(err)
		}
		if err := r.join(t.Context(), []missive.Addr{lossyAddr}); err != nil || len(r.data.List("")) != 16 {
			t.Fatalf("%d keys: %v", len(r.data.List("")), err)
		}
	})
}
