package nat

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/internal/base/pasted"
	"github.com/missive/missive/internal/socket/osnet"
	"github.com/missive/missive/internal/tunnel"
)

func newTunnelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tunnel",
		Short: "Forward a TCP and UDP port to a peer",
		Long: `Forward a local port to one target beside a peer, encrypted and through NATs.
UDP stays unreliable and unordered, so a lost datagram delays no other.`,
		Example: `  missive id --key laptop.key                                  # on the laptop
  missive tunnel serve localhost:80 --allow 12D3KooW... --addr 0.0.0.0:4001
  missive tunnel connect "$ADDR" --key laptop.key --local 8080 # on the laptop`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newTunnelServeCommand(), newTunnelConnectCommand())
	return cmd
}

// kindFlags narrow a tunnel to TCP or to UDP.
type kindFlags struct{ onlyTCP, onlyUDP bool }

func (f *kindFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.onlyTCP, "tcp", false, "forward TCP (default both)")
	cmd.Flags().BoolVar(&f.onlyUDP, "udp", false, "forward UDP (default both)")
}

func (f *kindFlags) tcp() bool { return f.onlyTCP || !f.onlyUDP }
func (f *kindFlags) udp() bool { return f.onlyUDP || !f.onlyTCP }

func newTunnelServeCommand() *cobra.Command {
	var (
		flags cli.NodeFlags
		kinds kindFlags
	)
	cmd := &cobra.Command{
		Use:   "serve TARGET --allow PEER",
		Short: "Let the named peers reach one host:port",
		Long: `Print this node's address on standard error, then let the peers that --allow
names reach TARGET, and nothing else, until Ctrl-C. There is no open mode.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			target, err := parseHostPort("TARGET", args[0], 1)
			if err != nil {
				return err
			}
			allowed, err := flags.Allowed()
			if err != nil {
				return err
			}
			if len(allowed) == 0 {
				return cli.Usagef(`--allow is needed: a tunnel has no open mode; "missive id --key FILE" prints a peer's id`)
			}
			return flags.WithNode(cmd, func(node *missive.Node) error {
				server := &tunnel.Server{Target: target, TCP: kinds.tcp(), UDP: kinds.udp(), Allow: allowed, Logger: flags.Logger(cmd)}
				defer server.Start(node)()
				if err := flags.Announce(cmd, node); err != nil {
					return err
				}
				<-cmd.Context().Done()
				return nil
			})
		},
	}
	flags.AddListening(cmd)
	cmd.Flags().Lookup("allow").Usage = "let this `PEER` id use the tunnel; repeatable, and needed"
	flags.AddRelays(cmd)
	kinds.add(cmd)
	return cmd
}

func newTunnelConnectCommand() *cobra.Command {
	var (
		flags cli.NodeFlags
		kinds kindFlags
		wait  cli.Wait
		local string
	)
	cmd := &cobra.Command{
		Use:   "connect ADDR --key FILE",
		Short: "Forward a local port to a peer's target",
		Long: `Connect to the "missive tunnel serve" at ADDR, print the local address on standard
error, and forward what arrives there until Ctrl-C. Whoever can reach the local
address can use the tunnel.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := flags.Target(args[0])
			if err != nil {
				return err
			}
			local, err = parseHostPort("--local", local, 0)
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("key") {
				return cli.Usagef("--key is needed: the other end allows only peers that it knows")
			}
			return flags.WithNode(cmd, func(node *missive.Node) error {
				client := &tunnel.Client{Node: node, Server: to, Logger: flags.Logger(cmd)}
				if err := wait.For(cmd, func() error { return client.Check(cmd.Context()) }); err != nil {
					return err
				}
				return forward(cmd, client, kinds, local, client.LeaveRelay(cmd.Context()))
			})
		},
	}
	flags.AddPunching(cmd)
	wait.Add(cmd, "the peer")
	kinds.add(cmd)
	cmd.Flags().StringVar(&local, "local", "127.0.0.1:0", "take traffic at `HOST:PORT`, or a port on loopback")
	return cmd
}

// parseHostPort reads host:port. A port alone is on loopback.
func parseHostPort(what, text string, lowest uint64) (string, error) {
	text = pasted.Trim(text)
	if !strings.Contains(strings.TrimPrefix(text, ":"), ":") {
		text = "127.0.0.1:" + strings.TrimPrefix(text, ":")
	}
	host, port, err := net.SplitHostPort(text)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n < lowest || strings.Contains(host, "/") {
		return "", cli.Usagef("%s must be a port or host:port, such as 8080 or localhost:8080", what)
	}
	return text, nil
}

// forward binds the local port and serves it until the command ends.
func forward(cmd *cobra.Command, client *tunnel.Client, kinds kindFlags, local string, relayed error) error {
	port, err := tunnel.Bind(cmd.Context(), osnet.Or(nil), kinds.tcp(), kinds.udp(), local)
	if err != nil {
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), port.Addr)
	if relayed != nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "Staying on the relay: %s\n", terminal.Printable(relayed.Error()))
	}
	jobs, ctx := errgroup.WithContext(cmd.Context())
	if port.Listener != nil {
		jobs.Go(func() error { return client.ForwardTCP(ctx, port.Listener) })
	}
	if port.Socket != nil {
		jobs.Go(func() error { return client.ForwardUDP(ctx, port.Socket) })
	}
	return jobs.Wait()
}
