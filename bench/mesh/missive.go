package main

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh"
)

// A state is a set of updates.
type state struct {
	updates
	// arrived is nil for those that only merge what waits.
	arrived chan<- time.Time
	// own is updates that start here, whose arrival does not count.
	own updates
}

func (*state) Empty() mesh.State { return new(state) }

func (s *state) Merge(update []byte) ([]byte, error) {
	if !s.add(update) {
		return nil, nil
	}
	if s.arrived != nil && s.own.add(update) {
		s.arrived <- time.Now()
	}
	return update, nil
}

func (s *state) Snapshot() (parts [][]byte) {
	for update := range s.Range {
		parts = append(parts, []byte(update.(string)))
	}
	slices.SortFunc(parts, bytes.Compare)
	return parts
}

func startMesh(ctx context.Context, n int) (ways []*way, stop func(), err error) {
	c, secret := &cluster{arrived: make(chan time.Time, 2*n)}, mesh.NewSecret()
	var nodes []*missive.Node
	var meshes []*mesh.Mesh
	stop = func() {
		var all sync.WaitGroup
		for _, node := range nodes {
			all.Go(func() { node.Close() })
		}
		all.Wait()
	}
	channels, states := make([]*mesh.Channel, n), make([]*state, n)
	for i := range n {
		node, err := missive.New(missive.Config{Listen: []string{"127.0.0.1:0"}, Network: &countedNetwork{bytes: &c.bytes}})
		if err != nil {
			return nil, stop, err
		}
		nodes = append(nodes, node)
		m, err := mesh.New(node, mesh.Config{Secret: secret})
		if err != nil {
			return nil, stop, err
		}
		meshes = append(meshes, m)
		states[i] = &state{arrived: c.arrived}
		channels[i], err = m.Open("bench", mesh.ChannelConfig{State: states[i], OnBroadcast: func(context.Context, peer.ID, []byte) error {
			c.arrived <- time.Now()
			return nil
		}})
		if err == nil {
			err = m.Join(ctx, nodes[0].Addr())
		}
		if err != nil {
			return nil, stop, err
		}
	}
	const tail = 300 * time.Millisecond
	ways = []*way{
		{name: "Missive broadcast", cluster: c, tail: tail, send: func(from int, update []byte) error {
			return channels[from].Broadcast(ctx, update)
		}},
		{name: "Missive gossip", cluster: c, tail: tail, send: func(from int, update []byte) error {
			states[from].own.add(update)
			return channels[from].Gossip(update)
		}},
	}
	return ways, stop, await("Missive", func() bool {
		return !slices.ContainsFunc(meshes, func(m *mesh.Mesh) bool { return m.Stats().Members < n })
	})
}
