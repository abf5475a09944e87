package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"slices"
	"time"

	"github.com/hashicorp/memberlist"
)

// A gossiper passes on each update that is new, as Serf does with a user event.
type gossiper struct {
	updates
	cluster *cluster
	queue   memberlist.TransmitLimitedQueue
}

type broadcast []byte

func (broadcast) Invalidates(memberlist.Broadcast) bool { return false }
func (b broadcast) Message() []byte                     { return b }
func (broadcast) Finished()                             {}

func (g *gossiper) spread(update []byte) (isNew bool) {
	isNew = g.add(update)
	if isNew {
		g.queue.QueueBroadcast(broadcast(bytes.Clone(update)))
	}
	return isNew
}

func (g *gossiper) NotifyMsg(update []byte) {
	if g.spread(update) {
		g.cluster.arrived <- time.Now()
	}
}

func (g *gossiper) GetBroadcasts(overhead, limit int) [][]byte {
	return g.queue.GetBroadcasts(overhead, limit)
}
func (*gossiper) NodeMeta(int) []byte           { return nil }
func (*gossiper) LocalState(bool) []byte        { return nil }
func (*gossiper) MergeRemoteState([]byte, bool) {}

type countedTransport struct {
	*memberlist.NetTransport
	cluster *cluster
}

func (t countedTransport) WriteToAddress(b []byte, to memberlist.Address) (time.Time, error) {
	t.cluster.bytes.Add(int64(len(b) + datagramHeaders))
	return t.NetTransport.WriteToAddress(b, to)
}

func (t countedTransport) DialAddressTimeout(to memberlist.Address, timeout time.Duration) (net.Conn, error) {
	conn, err := t.NetTransport.DialAddressTimeout(to, timeout)
	return countedConn{conn, &t.cluster.bytes}, err
}

func startMemberlist(n int) (w *way, stop func(), err error) {
	c, secret, logger := &cluster{arrived: make(chan time.Time, 2*n)}, make([]byte, 32), log.New(io.Discard, "", 0)
	rand.Read(secret)
	var lists []*memberlist.Memberlist
	stop = func() {
		for _, list := range lists {
			_ = list.Shutdown() // always nil
		}
	}
	gossipers := make([]*gossiper, n)
	for i := range n {
		transport, err := memberlist.NewNetTransport(&memberlist.NetTransportConfig{BindAddrs: []string{"127.0.0.1"}, Logger: logger})
		if err != nil {
			return nil, stop, err
		}
		config := memberlist.DefaultLANConfig()
		gossipers[i] = &gossiper{cluster: c}
		gossipers[i].queue.NumNodes = func() int { return n }
		gossipers[i].queue.RetransmitMult = config.RetransmitMult
		config.Name = fmt.Sprint("node", i)
		config.SecretKey = secret
		config.Logger = logger
		config.Delegate = gossipers[i]
		config.Transport = countedTransport{transport, c}
		config.AdvertiseAddr = "127.0.0.1"
		config.AdvertisePort = transport.GetAutoBindPort()
		list, err := memberlist.Create(config)
		if err != nil {
			return nil, stop, err
		}
		lists = append(lists, list)
	}
	// Joining twice spares the wait for a push-pull, 90 s at this size, where gossip missed a node.
	for _, list := range slices.Concat(lists[1:], lists[1:]) {
		if _, err := list.Join([]string{lists[0].LocalNode().Address()}); err != nil {
			return nil, stop, err
		}
	}
	w = &way{name: "memberlist", cluster: c, tail: 1200 * time.Millisecond, send: func(from int, update []byte) error {
		gossipers[from].spread(update)
		return nil
	}}
	return w, stop, await(w.name, func() bool {
		return !slices.ContainsFunc(lists, func(list *memberlist.Memberlist) bool { return list.NumMembers() < n })
	})
}
