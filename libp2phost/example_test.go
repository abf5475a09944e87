package libp2phost_test

import (
	"context"
	"fmt"
	"log"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/libp2phost"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Gossipsub, unmodified, between two Missive nodes.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	join := func() (*libp2phost.Host, *pubsub.Topic, *pubsub.Subscription) {
		node, err := missive.Listen("127.0.0.1:0")
		check(err)
		host, err := libp2phost.New(node, libp2phost.Config{})
		check(err)
		router, err := pubsub.NewGossipSub(ctx, host)
		check(err)
		topic, err := router.Join("news")
		check(err)
		news, err := topic.Subscribe()
		check(err)
		return host, topic, news
	}
	alice, topic, _ := join()
	defer alice.Close()
	bob, bobsTopic, news := join()
	defer bob.Close()

	check(alice.Connect(ctx, peer.AddrInfo{ID: bob.ID(), Addrs: bob.Addrs()}))

	// Until Alice's stream to Bob is open, gossipsub can call her ready and lose the message.
	// It is open once Bob learns that she has joined.
	joins, err := bobsTopic.EventHandler()
	check(err)
	defer joins.Cancel()
	_, err = joins.NextPeerEvent(ctx)
	check(err)
	check(topic.Publish(ctx, []byte("hello"), pubsub.WithReadiness(pubsub.MinTopicSize(1))))

	m, err := news.Next(ctx)
	check(err)
	fmt.Println(string(m.Data), m.GetFrom() == alice.ID())
	// Output: hello true
}

// A node that finds peers in the DHT, so that an id is all the address it needs.
func ExampleHost_Find() {
	var host *libp2phost.Host
	var kad *dht.IpfsDHT
	node, err := missive.New(missive.Config{
		FindPeer: func(ctx context.Context, id peer.ID) ([]ma.Multiaddr, error) { return host.Find(ctx, kad, id) },
	})
	check(err)
	host, err = libp2phost.New(node, libp2phost.Config{})
	check(err)
	defer host.Close()
	kad, err = dht.New(host) // give it dht.BootstrapPeers, or Connect to a member
	check(err)
	defer kad.Close()

	// Once kad.RoutingTable().Size() > 0, node.Send(ctx, missive.AddrOf(id), ...) reaches
	// any peer that the DHT knows.
}
