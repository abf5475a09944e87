// Command game is an authoritative 60 Hz server, a few bots, and a web page where each visitor moves a
// dot among them and chats. It runs until it is interrupted.
package main

import (
	"context"
	"embed"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/webtransport"
)

//go:embed web
var files embed.FS

func main() {
	port := flag.Int("port", 8080, "where the page is served on localhost; 0 picks one")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	web := must(net.Listen("tcp", fmt.Sprint("127.0.0.1:", *port)))
	*port = web.Addr().(*net.TCPAddr).Port
	origin := fmt.Sprint("http://localhost:", *port)

	names := tickets{"t-1": "Ada", "t-2": "Bo", "t-3": "Cy"}
	server := must(missive.New(missive.Config{
		Listen:     []string{"127.0.0.1:0", "/ip4/127.0.0.1/udp/0/quic-v1/webtransport", "/ip4/127.0.0.1/tcp/0/ws"},
		Transports: []route.Transport{webtransport.New()},
		Origins:    []string{origin, "http://" + web.Addr().String()},
		Gate:       names.check,
	}))
	defer server.Close()
	go host(server, names)(ctx)

	http.Handle("GET /", http.FileServerFS(must(fs.Sub(files, "web"))))
	http.HandleFunc("GET /address", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, server.Addr()) })
	go func() { log.Fatal(http.Serve(web, nil)) }()
	fmt.Println("Play at", origin)

	var bots sync.WaitGroup
	for _, token := range []string{"t-1", "t-2", "t-3", "forged"} {
		bot := must(missive.New(missive.Config{Token: func(peer.ID) string { return token }}))
		hear := func(line []byte) { fmt.Printf("%s hears %q\n", names[token], line) }
		bots.Go(func() {
			defer bot.Close()
			fmt.Println(token, "stops:", play(ctx, bot, server.Addr(), func([]byte) {}, hear))
		})
	}
	bots.Wait()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
