// Command release is the peer of the tests in this folder, which run each released
// commit against the present code: see .ci/suites/release.sh.
//
// The tests compile it once against each tree, so it may use only the API of the oldest
// release. They call the methods of [Peer] by JSON-RPC on its standard input and output,
// and it ends with its input.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"time"
)

// waitLimit bounds every wait. Only a failure takes that long.
const waitLimit = time.Minute

func main() {
	if err := rpc.Register(new(Peer)); err != nil {
		log.Fatal(err)
	}
	jsonrpc.ServeConn(duplex{os.Stdin, os.Stdout})
}

type duplex struct {
	io.Reader
	io.WriteCloser
}

// None is the argument or result of a method that has none.
type None struct{}

func withWaitLimit() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(context.Background(), waitLimit, fmt.Errorf("still waiting after %v", waitLimit))
}
