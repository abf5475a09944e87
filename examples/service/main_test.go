package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
)

// restart has callers post all the time while the server is restarted three times. Start makes a
// node, on the server's host or on a new one.
func restart(t *testing.T, callers int, between time.Duration, start func(isServer bool, config missive.Config) *missive.Node) {
	var mu sync.Mutex
	runs := map[string]int{}
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			t.Errorf("a request was cut short: %v", err)
		}
		mu.Lock()
		runs[strings.TrimSpace(string(body))]++
		mu.Unlock()
		time.Sleep(between / 20)
		greet(w, r)
	})
	keyFile, listen := filepath.Join(t.TempDir(), "server.key"), []string{"127.0.0.1:0"}
	launch := func() (missive.Addr, func()) {
		key, err := missive.LoadOrCreateKey(keyFile)
		if err != nil {
			t.Fatal(err)
		}
		node := start(true, missive.Config{Key: key, Listen: listen})
		listen = nil
		for _, addr := range node.Addr().Multiaddrs() {
			listen = append(listen, addr.String())
		}
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- serve(ctx, node, handler) }()
		return node.Addr(), func() {
			cancel()
			if err := <-result; err != nil {
				t.Errorf("shutdown: %v", err)
			}
		}
	}
	addr, stop := launch()

	running, finish := context.WithCancel(t.Context())
	limit, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var all sync.WaitGroup
	made := make([]int, callers)
	for i := range callers {
		node := start(false, missive.Config{})
		all.Go(func() {
			for client := newClient(node, addr); running.Err() == nil; made[i]++ {
				reply, err := post(limit, client, fmt.Sprint(i, "-", made[i], strings.Repeat(" ", i%4*20000)))
				if want := fmt.Sprintln("hello,", node.ID()); err != nil || reply != want {
					t.Errorf("request %d-%d: %q (%v)", i, made[i], reply, err)
					return
				}
			}
		})
	}
	for range 3 {
		time.Sleep(between)
		stop()
		_, stop = launch()
	}
	time.Sleep(between)
	finish()
	all.Wait()
	stop()
	for i, count := range made {
		for n := range max(count, 1) {
			if name := fmt.Sprint(i, "-", n); runs[name] != 1 {
				t.Errorf("request %s ran %d times", name, runs[name])
			}
		}
	}
	t.Logf("%d requests", len(runs))
}

func TestARestartLosesNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := missivetest.NewNetwork(missivetest.Link{Delay: 20 * time.Millisecond, Jitter: 10 * time.Millisecond})
		serverHost := network.Host()
		restart(t, 20, time.Second, func(isServer bool, config missive.Config) *missive.Node {
			if isServer {
				return serverHost.Node(t, config)
			}
			return network.Host().Node(t, config)
		})
	})
}

func TestARestartLosesNoRequestOnLoopback(t *testing.T) {
	restart(t, 8, 300*time.Millisecond, func(_ bool, config missive.Config) *missive.Node {
		node, err := missive.New(config)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { node.Close() })
		return node
	})
}
