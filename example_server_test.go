package missive_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// join returns once the server has the client.
func join(client, server *missive.Node) {
	_, err := client.Ping(context.Background(), server.Addr())
	check(err)
}

func ExampleNode_SendAll() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	client.Handle("/chat/1", printData)
	join(client, server)

	for id, err := range server.SendAll(server.Peers(), "/chat/1", []byte("round two")) {
		if errors.Is(err, missive.ErrWouldBlock) {
			fmt.Println("kicked; undelivered:", server.Kick(id, "too slow"))
		}
	}

	check(server.Flush(context.Background()))
	// Output: round two
}

func ExampleNode_Presence() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	join(client, server)

	for e := range server.Presence(ctx) {
		fmt.Println(e.Kind, e.Peer == client.ID())
		if e.Kind == missive.Left {
			break
		}
		check(client.Close())
	}
	// Output:
	// joined true
	// left true
}

func ExampleNewRoster() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()

	scores := missive.NewRoster(server,
		func(missive.Visitor) int { return 100 },
		func(_ peer.ID, score int) { fmt.Println("left with", score) })
	server.Handle("/goal/1", func(_ context.Context, m *missive.Message) error {
		scores.Update(m.Peer(), func(score *int) { *score++ })
		return nil
	})

	check(client.Send(context.Background(), server.Addr(), "/goal/1", nil))
	// Output: left with 101
}

func ExampleNode_StayConnected() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	ctx := context.Background()
	go func() {
		for e := range server.Presence(ctx) {
			check(server.Kick(e.Peer, "closed for the night"))
		}
	}()

	err := client.StayConnected(ctx, server.Addr())
	if kick, ok := errors.AsType[*missive.KickError](err); ok {
		fmt.Printf("%q\n", kick.Reason)
	}
	// Output: "closed for the night"
}

func ExampleVisitor() {
	tickets := map[string]bool{"7f3a9c": true}
	server := start(missive.Config{
		Listen: []string{"127.0.0.1:0"},
		Gate: func(v missive.Visitor) error {
			if !tickets[v.Token] {
				return errors.New("no such ticket")
			}
			return nil
		},
	})
	defer server.Close()
	client := start(missive.Config{Token: func(to peer.ID) string {
		if to != server.ID() {
			return ""
		}
		return "forged"
	}})
	defer client.Close()

	_, err := client.Ping(context.Background(), server.Addr())
	fmt.Println(errors.Is(err, missive.ErrNotAdmitted))
	// Output: true
}

func ExampleNode_Listener() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()

	web := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := peer.Decode(r.RemoteAddr)
		fmt.Fprint(w, caller == client.ID(), err)
	})}
	go web.Serve(server.Listener("/http/1.1"))

	transport := &http.Transport{DialContext: client.Dialer(server.Addr(), "/http/1.1").DialContext}
	response, err := (&http.Client{Transport: transport}).Get("http://service/") //nolint:noctx // for brevity
	check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	fmt.Println(string(body), err)
	// Output: true <nil> <nil>
}

func ExampleConfig_wrapHandler() {
	logged := func(next missive.Handler) missive.Handler {
		return func(ctx context.Context, m *missive.Message) error {
			err := next(ctx, m)
			fmt.Println(m.Protocol(), m.IsRequest(), err)
			return err
		}
	}
	client, server, closeBoth := onLoopback(missive.Config{WrapHandler: logged})
	defer closeBoth()
	server.Handle("/echo/1", echo)
	_, err := client.Request(context.Background(), server.Addr(), "/echo/1", nil)
	check(err)
	// Output: /echo/1 true <nil>
}

func ExampleNode_Shutdown() {
	client, server, closeBoth := onLoopback(missive.Config{})
	defer closeBoth()
	server.Handle("/work/1", func(context.Context, *missive.Message) error {
		time.Sleep(50 * time.Millisecond)
		fmt.Println("done")
		return nil
	})
	check(errors.Join(client.Send(context.Background(), server.Addr(), "/work/1", nil), client.Flush(context.Background())))

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	fmt.Println(server.Shutdown(ctx))
	// Output:
	// done
	// <nil>
}

// The guide quotes these two.

func TestEchoAlone(t *testing.T) {
	m, reply := missivetest.NewRequest("alice", "/echo/1", []byte("hi"))
	if err := echo(t.Context(), m); err != nil || string(reply()) != "hi" {
		t.Errorf("reply %q, error %v", reply(), err)
	}
}

func TestEchoOnABadLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := missivetest.Pair(t, missivetest.Link{Delay: 300 * time.Millisecond, Loss: 0.1, Seed: 1})
		server.Handle("/echo/1", echo)
		reply, err := client.Request(t.Context(), server.Addr(), "/echo/1", []byte("hi"))
		if err != nil || string(reply) != "hi" {
			t.Errorf("reply %q, error %v", reply, err)
		}
	})
}
