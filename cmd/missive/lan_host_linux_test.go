package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/event"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/test/netns"
	"github.com/missive/missive/libp2phost"
)

// asLibp2pHost marks the copy of the test that runs in the namespace.
const asLibp2pHost = "MISSIVE_TEST_AS_LIBP2P_HOST"

// The host listens only once it runs, and the router answers only after the host's first attempt has failed.
func TestKernelLANMapsALibp2pHostsPorts(t *testing.T) {
	if os.Getenv(asLibp2pHost) != "" {
		runLibp2pHost(t)
		return
	}
	h := newHome(t)
	cmd, output := h.bob.Command(os.Args[0], "-test.run=^"+t.Name()+"$"), new(clitest.Output)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), asLibp2pHost+"=1"), output, output
	stdin := clitest.Must(cmd.StdinPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer cmd.Process.Kill()
	output.Await(t, "answers neither NAT-PMP nor UPnP")

	h.startRouter("enable_natpmp=yes\n")
	const mapped = "/ip4/11.0.1.2/tcp/4001/p2p/"
	_, rest, _ := strings.Cut(output.Await(t, mapped), mapped)
	netns.Run(t, h.missive(h.wan, "identify", mapped+strings.Fields(rest)[0]))

	stdin.Close()
	if err := cmd.Wait(); err != nil || h.forwarded("10.0.1.2") > 0 {
		t.Errorf("after Close: %d mappings, %v, %s", h.forwarded("10.0.1.2"), err, output)
	}
}

// runLibp2pHost prints the addresses in a host's events, until standard input ends.
func runLibp2pHost(t *testing.T) {
	host := clitest.Must(libp2phost.New(clitest.Must(missive.Listen()), libp2phost.Config{NATPortMap: true}))
	defer host.Close()
	updates := clitest.Must(host.EventBus().Subscribe(new(event.EvtLocalAddressesUpdated)))
	defer updates.Close()
	go func() {
		for e := range updates.Out() {
			for _, addr := range e.(event.EvtLocalAddressesUpdated).Current {
				fmt.Printf("%s/p2p/%s\n", addr.Address, host.ID())
			}
		}
	}()
	if err := host.Network().Listen(ma.StringCast("/ip4/0.0.0.0/tcp/4001")); err != nil {
		t.Fatal(err)
	}
	io.Copy(io.Discard, os.Stdin)
}
