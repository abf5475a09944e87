package websocket_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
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
