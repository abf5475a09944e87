package tcp_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/tcp"
)

// Asked for no more than TCP gives, a router talks to any plain socket.
func Example() {
	plain, err := manet.Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0"))
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if c, err := plain.Accept(); err == nil {
			fmt.Fprint(c, "just these bytes")
			c.Close()
		}
		plain.Close()
	}()

	router, err := route.New(route.Config{Transports: []route.Transport{tcp.New(tcp.Config{})}})
	if err != nil {
		log.Fatal(err)
	}
	var conn net.Conn
	need := route.Need{Props: message.Reliable | message.MergeSplit}
	_, err = router.Dial(context.Background(), []ma.Multiaddr{plain.Multiaddr()}, need, func(c *route.Chain) error {
		conn = c.Pipe()
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	data, err := io.ReadAll(conn)
	fmt.Println(string(data), err, router.Close())
	// Output: just these bytes <nil> <nil>
}
