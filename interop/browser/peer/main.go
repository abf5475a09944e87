// Command peer is the node that the JavaScript client is tested against. It prints its address and
// its ticket as a line of JSON, and serves until its input ends.
package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"log"
	"os"
	"strings"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/webtransport"
)

func main() {
	listen := flag.String("listen", "", "multiaddrs, joined by commas")
	seed := flag.Int("seed", 1, "what the key is made from")
	origin := flag.String("origin", "", "the only page that may connect")
	token := flag.String("token", "", "what a client must present")
	conns := flag.Int("conns", 0, "how many may be connected")
	flag.Parse()

	key, _, err := crypto.GenerateEd25519Key(bytes.NewReader(bytes.Repeat([]byte{byte(*seed)}, 32)))
	check(err)
	node, err := missive.New(missive.Config{
		Key:        key,
		Listen:     strings.Split(*listen, ","),
		Transports: []route.Transport{webtransport.New()},
		Origins:    strings.Fields(*origin),
		Limits:     missive.Limits{Conns: *conns},
		Gate: func(v missive.Visitor) error {
			if v.Token != *token {
				return errWrongToken
			}
			return nil
		},
	})
	check(err)
	serve(node)
	serveOrders(node)
	ticket, err := node.Addr().Ticket()
	check(err)
	check(json.NewEncoder(os.Stdout).Encode(map[string]string{"address": node.Addr().String(), "ticket": ticket}))
	_, err = io.Copy(io.Discard, os.Stdin)
	check(err)
	check(node.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
