package websocket_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"

	"github.com/missive/missive"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/websocket"
)

// Every node has this transport. Give it one of your own to listen with TLS, or to trust
// other certificates than the system does.
func Example() {
	web := httptest.NewTLSServer(nil) // only for its certificate
	web.Close()
	roots := x509.NewCertPool()
	roots.AddCert(web.Certificate())

	bob, err := missive.New(missive.Config{
		Listen:     []string{"/ip4/127.0.0.1/tcp/0/tls/ws"},
		Transports: []route.Transport{websocket.New(websocket.Config{ListenTLS: web.TLS})},
	})
	if err != nil {
		log.Fatal(err)
	}
	alice, err := missive.New(missive.Config{
		Transports: []route.Transport{websocket.New(websocket.Config{DialTLS: &tls.Config{RootCAs: roots}})},
	})
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(alice.Route(context.Background(), bob.Addr()))
	fmt.Println(alice.Close(), bob.Close())
	// Output:
	// websocket > multistream > noise > multiselect > frame > receipt > multigram > credit > pack <nil>
	// <nil> <nil>
}

// A node shares a port, and any certificate, with a web site. On a real one its address
// would be like /dns/example.com/tcp/443/tls/ws/http-path/missive.
func ExampleNewHandler() {
	handler := websocket.NewHandler(websocket.Config{})
	mux := http.NewServeMux()
	mux.Handle("/missive", handler)
	site := httptest.NewServer(mux)

	port := site.Listener.Addr().(*net.TCPAddr).Port
	bob, err := missive.New(missive.Config{
		Listen:     []string{fmt.Sprintf("/ip4/127.0.0.1/tcp/%d/ws/http-path/missive", port)},
		Transports: []route.Transport{handler},
	})
	if err != nil {
		log.Fatal(err)
	}
	bob.Handle("/greet/1", func(_ context.Context, m *missive.Message) error {
		return m.Reply(fmt.Appendf(nil, "hello, %s", m.Data()))
	})

	alice, err := missive.New(missive.Config{})
	if err != nil {
		log.Fatal(err)
	}
	reply, err := alice.Request(context.Background(), bob.Addr(), "/greet/1", []byte("Alice"))
	fmt.Println(string(reply), err)
	fmt.Println(alice.Close(), bob.Close())
	site.Close()
	// Output:
	// hello, Alice <nil>
	// <nil> <nil>
}
