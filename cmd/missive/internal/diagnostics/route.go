package diagnostics

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	ma "github.com/multiformats/go-multiaddr"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/message"
)

func newRouteCommand() *cobra.Command {
	var (
		flags    cli.NodeFlags
		delivery cli.DeliveryFlags
		output   probeFlags
	)
	cmd := &cobra.Command{
		Use:   "route ADDR",
		Short: "Explain the chain that messages take to a peer",
		Long: `Connect to the peer at ADDR, and explain the chain that messages would take: the
address that won, what they need, and what each layer is there for. Give up a
guarantee with a flag to see which layers are then left out. Through a relay, it
first tries to punch a hole, and says why if it must stay there. It lists each
path that is open to the peer, and says why one of them is in use.`,
		Example: `  missive route "$ADDR" --unreliable --unordered`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			to, err := flags.Target(args[0])
			if err != nil {
				return err
			}
			return flags.WithNode(cmd, func(node *missive.Node) error {
				if err := cli.AwaitAnswer(cmd.Context(), node, to); err != nil {
					return err
				}
				relayed := node.ConnectDirect(cmd.Context(), to)
				chosen, err := node.Route(cmd.Context(), to, delivery.Options()...)
				if errors.Is(err, missive.ErrNoDatagrams) {
					return errors.Join(err, relayed)
				}
				if err != nil {
					return err
				}
				if output.json {
					return printJSON(cmd, output, reportRoute(to, chosen, relayed))
				}
				return Explain(cmd.OutOrStdout(), to, delivery, chosen, relayed)
			})
		},
	}
	flags.AddPunching(cmd)
	delivery.Add(cmd)
	output.addJSON(cmd)
	return cmd
}

type routeReport struct {
	heading
	Relayed string       `json:"relayed,omitempty"`
	Paths   []pathReport `json:"paths"`
}

type pathReport struct {
	Addr      string            `json:"addr"`
	Transport string            `json:"transport"`
	State     missive.PathState `json:"state"`
	Reason    string            `json:"reason,omitempty"`
	RTT       float64           `json:"rtt_ms"`
}

func reportRoute(to missive.Addr, chosen missive.Route, relayed error) routeReport {
	report := routeReport{heading: headingOf(to, chosen)}
	if relayed != nil {
		report.Relayed = relayed.Error()
	}
	for _, path := range chosen.Paths {
		report.Paths = append(report.Paths, pathReport{path.Remote.String(), path.Transport, path.State, path.Reason, milliseconds(path.RTT)})
	}
	return report
}

// pathReasons puts each [missive.Path.Reason] in words.
var pathReasons = map[string]string{
	"first":     "it answered first",
	"direct":    "it needs no relay",
	"datagrams": "it carries datagrams",
	"lan":       "it stays on the local network",
	"failover":  "the one before stopped working",
}

func describePath(path missive.Path) string {
	state := strings.ReplaceAll(string(path.State), "_", " ")
	if path.Reason != "" {
		state += ", because " + cmp.Or(pathReasons[path.Reason], path.Reason)
	}
	return fmt.Sprintf("%s at %s, %.2f ms: %s", path.Transport, terminal.Printable(path.Remote.String()), milliseconds(path.RTT), state)
}

// purposes says what built-in layers do, where the properties they add do not.
var purposes = map[string]string{
	"udp":         "moves datagrams, and adds nothing",
	"tcp":         "moves a stream of bytes",
	"websocket":   "moves a stream of bytes inside HTTP",
	"relay":       "moves a stream of bytes through another peer, which can read none of it",
	"quic":        "moves streams, and authenticates the peer",
	"yamux":       "carries many streams",
	"libp2p":      "names its protocol, and puts a length before each message",
	"multistream": "opens as every libp2p peer expects",
	"path":        "finds losses, paces packets and keeps the path alive",
	"multiselect": "agrees on the rest, in the handshake's last flight",
	"frame":       "restores the boundaries between messages",
	"receipt":     "tells the sender what has arrived",
	"multigram":   "carries many protocols, each under a small id",
	"credit":      "keeps a slow handler from holding up other protocols",
	"pack":        "merges small messages and splits large ones",
}

// guarantees leaves out the properties that layers use among themselves.
const guarantees = message.Reliable | message.Ordered | message.FlowControl | message.CongestionControl | message.Encrypted

// Explain writes what "route" prints. If relayed is set, it is why no direct path was found.
func Explain(out io.Writer, to missive.Addr, delivery cli.DeliveryFlags, chosen missive.Route, relayed error) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "peer\t%s\naddress\t%s", to.ID(), terminal.Printable(chosen.Remote.String()))
	// A punched hole's address is not among those given.
	if given := to.Multiaddrs(); len(given) > 1 && ma.Contains(given, chosen.Remote) {
		fmt.Fprintf(w, " (of %d, tried cheapest first, the first to answer)", len(given))
	}
	if relayed != nil {
		fmt.Fprintf(w, "\nrelayed\t%s", strings.ReplaceAll(terminal.Printable(relayed.Error()), "\n", "; "))
	}
	for _, path := range chosen.Paths {
		fmt.Fprintf(w, "\npath\t%s", describePath(path))
	}
	fmt.Fprintf(w, "\nasked\t%s\ngets\t%s\nroute\t%s\n\nThat is the cheapest chain for it. From the wire up:\n", delivery.String(), chosen.Provides, chosen)
	for _, step := range chosen.Steps {
		var reasons []string
		if purpose := purposes[step.Name]; purpose != "" {
			reasons = append(reasons, purpose)
		}
		if adds := step.Adds & guarantees; adds != 0 {
			reasons = append(reasons, "provides: "+adds.String())
		}
		fmt.Fprintf(w, "  %s\t%s\n", step.Name, strings.Join(reasons, "; "))
	}
	return w.Flush()
}
