package mesh_test

import (
	"context"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh"
)

func Example() {
	ctx, secret, received := context.Background(), mesh.NewSecret(), make(chan string, 2)
	var seed missive.Addr
	var news *mesh.Channel
	for i := range 3 {
		node, err := missive.Listen("127.0.0.1:0")
		if err != nil {
			log.Panic(err)
		}
		defer node.Close()
		m, err := mesh.New(node, mesh.Config{Secret: secret})
		if err != nil {
			log.Panic(err)
		}
		defer m.Close()
		news, err = m.Open("news", mesh.ChannelConfig{
			OnBroadcast: func(_ context.Context, _ peer.ID, data []byte) error {
				received <- string(data)
				return nil
			},
		})
		if err != nil {
			log.Panic(err)
		}
		if i == 0 {
			seed = node.Addr()
		} else if err := m.Join(ctx, seed); err != nil {
			log.Panic(err)
		}
	}

	if err := news.Broadcast(ctx, []byte("hello")); err != nil {
		log.Panic(err)
	}
	fmt.Println(<-received, <-received)
	// Output: hello hello
}
