// Command service runs net/http over Missive, with a lasting key.
//
//	service serve server.key 127.0.0.1:4001    prints its address; Ctrl-C stops it gracefully
//	service call ADDRESS                       calls ten times a second, also through a restart
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/missive/missive"
)

const protocol = "/http/1.1"

// serve answers until ctx ends, and then finishes the requests that it has accepted.
func serve(ctx context.Context, node *missive.Node, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	// A stream costs no round trip. With one for each request, a caller can tell whether that ran.
	server.SetKeepAlivesEnabled(false)
	stopped, listener := make(chan error, 1), node.Listener(protocol)
	go func() { stopped <- server.Serve(listener) }()
	<-ctx.Done()
	limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	// Not server.Shutdown, which would drop a request that it has accepted and not yet read.
	err := node.Shutdown(limit)
	if cause := <-stopped; !errors.Is(cause, net.ErrClosed) {
		return errors.Join(cause, err)
	}
	return err
}

// post makes one request. It repeats it only if no server has run it, so it need not be idempotent.
func post(ctx context.Context, client *http.Client, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://service/", strings.NewReader(body))
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if errors.Is(err, missive.ErrNotRun) && ctx.Err() == nil {
		time.Sleep(100 * time.Millisecond)
		return post(ctx, client, body)
	}
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	return string(reply), err
}

func newClient(node *missive.Node, server missive.Addr) *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: node.Dialer(server, protocol).DialContext}}
}

func greet(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintln(w, "hello,", r.RemoteAddr) // the caller's peer id
}

func runServer(ctx context.Context, keyFile, listen string) error {
	key, err := missive.LoadOrCreateKey(keyFile)
	if err != nil {
		return err
	}
	node, err := missive.New(missive.Config{Key: key, Listen: []string{listen}})
	if err != nil {
		return err
	}
	fmt.Println(node.Addr())
	return serve(ctx, node, http.HandlerFunc(greet))
}

func runClient(ctx context.Context, address string) error {
	server, err := missive.ParseAddr(address)
	if err != nil {
		return err
	}
	node, err := missive.New(missive.Config{})
	if err != nil {
		return err
	}
	defer node.Close()
	for client := newClient(node, server); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
		reply, err := post(limit, client, "")
		cancel()
		if err != nil {
			return err
		}
		fmt.Printf("%q\n", reply)
	}
	return nil
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	switch {
	case len(args) == 3 && args[0] == "serve":
		return runServer(ctx, args[1], args[2])
	case len(args) == 2 && args[0] == "call":
		return runClient(ctx, args[1])
	}
	return errors.New("usage: service serve KEYFILE HOST:PORT, or service call ADDRESS")
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
