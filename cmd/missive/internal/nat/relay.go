package nat

import (
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/autonat"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/base/pasted"
)

type relayFlags struct {
	node     cli.NodeFlags
	limits   missive.RelayLimits
	wss      wssFlags
	announce []string
	status   string
	autonat  bool
}

func newRelayCommand() *cobra.Command {
	var f relayFlags
	cmd := &cobra.Command{
		Use:   "relay",
		Short: "Pass on connections to peers that cannot be dialled",
		Long: `Print this node's address on standard error, then relay for Missive and libp2p
peers until Ctrl-C. It can read nothing of what it carries.

Run it where everyone can reach it, and give its address to the --relay flag of
a command behind a NAT. On exit it says what it refused.

With a certificate, from --tls-cert or --acme, it also serves secure WebSockets
on port 443, for peers whose only way out is a web proxy.`,
		Example: `  missive relay --addr 0.0.0.0:4001 --key relay.key
  missive relay --addr 0.0.0.0:4001 --duration 2m --bytes 128KiB
  missive relay --addr :4001 --tls-cert fullchain.pem --tls-key privkey.pem
  missive relay --addr :4001 --domain relay.example.com --status 9090 \
    --acme letsencrypt --acme-accept-terms --acme-cache certificates`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.node.ServeRelay = &f.limits
	f.node.AddListening(cmd)
	f.wss.add(cmd)
	cmd.Flags().StringArrayVar(&f.announce, "announce", nil, "say that the relay is at `HOST:PORT` or a multiaddr, in place of --addr; repeatable")
	cmd.Flags().StringVar(&f.status, "status", "", "serve /healthz and /metrics at `HOST:PORT`, or a port on loopback")
	cmd.Flags().BoolVar(&f.autonat, "serve-autonat", true, "dial back the peers that ask which of their addresses are public")
	cmd.Flags().IntVar(&f.limits.Reservations, "reservations", 0, "hold reservations for `N` peers (default 1024)")
	cmd.Flags().IntVar(&f.limits.ReservationsPerSource, "reservations-per-source", 0, "of those, `N` from one IP address (default 32)")
	cmd.Flags().IntVar(&f.limits.Circuits, "circuits", 0, "carry `N` connections at once (default 1024)")
	cmd.Flags().IntVar(&f.limits.CircuitsPerPeer, "circuits-per-peer", 0, "of those, `N` for one peer (default 64)")
	cmd.Flags().DurationVar(&f.limits.Duration, "duration", 0, "end each connection after this long (default never)")
	cmd.Flags().Var((*cli.Size)(&f.limits.Bytes), "bytes", "end each connection after this `SIZE` either way, such as 128KiB (default never)")
	return cmd
}

// A relayRun is what one run of the command has besides its node. Each part may be nil.
type relayRun struct {
	status      net.Listener
	wss         net.Listener
	certificate *certificateKeeper
}

func (f *relayFlags) run(cmd *cobra.Command) error {
	var r relayRun
	defer r.close()
	f.node.Configure = func(config *missive.Config) error { return f.configure(cmd, config, &r) }
	return f.node.WithNode(cmd, func(node *missive.Node) error { return f.serve(cmd, node, &r) })
}

// configure opens r's listeners, and adds to config what only a relay's flags ask for.
func (f *relayFlags) configure(cmd *cobra.Command, config *missive.Config, r *relayRun) (err error) {
	config.Announce = pasted.List(f.announce...)
	if len(f.announce) > 0 && len(config.Announce) == 0 {
		return cli.Usagef("--announce is empty: it needs a host:port or a multiaddr")
	}
	if slices.ContainsFunc(config.Listen, isSecureWebSocket) {
		return cli.Usagef("--addr takes no secure WebSocket: give --wss HOST:PORT, with --tls-cert or --acme")
	}
	if cmd.Flags().Changed("status") {
		r.status, err = listenTCP(cmd.Context(), "--status", f.status)
		if err != nil {
			return err
		}
	}
	r.certificate, err = f.wss.certificate(cmd)
	if r.certificate == nil {
		return err
	}
	r.wss, err = f.wss.listen(cmd.Context())
	if err != nil {
		return err
	}
	if !cmd.Flags().Changed("addr") && slices.Equal(config.Listen, f.node.Addrs) { // the default, loopback, serves none of its peers
		config.Listen = nil
	}
	addWSS(config, r.wss, r.certificate)
	return nil
}

func (f *relayFlags) serve(cmd *cobra.Command, node *missive.Node, r *relayRun) (err error) {
	if f.autonat {
		autonat.Serve(node)
	}
	if err := f.node.Announce(cmd, node); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	if r.status != nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "Status at http://%[1]v/healthz and http://%[1]v/metrics\n", r.status.Addr())
	}
	if r.certificate != nil {
		go r.certificate.keep(ctx) // not waited for, since nothing interrupts an order
	}
	if r.status != nil {
		err = serveStatus(ctx, r.status, node, r.certificate)
	} else {
		<-ctx.Done()
	}
	drops := node.Stats().Drops
	fmt.Fprintf(cmd.ErrOrStderr(), "Limits reached: %d. Other refusals: %d.\n", drops["relay_limit"], drops["relay_refused"])
	return err
}

func (r *relayRun) close() {
	for _, listener := range []net.Listener{r.status, r.wss} {
		if listener != nil {
			_ = listener.Close() // its server has done so, if that started
		}
	}
}
