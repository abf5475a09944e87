package files

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/ticket"
	"github.com/missive/missive/share"
)

func newGetCommand() *cobra.Command {
	var (
		flags cli.NodeFlags
		g     getter
	)
	cmd := &cobra.Command{
		Use:   "get TICKET [DIR]",
		Short: "Fetch the files and folders that a ticket names",
		Long: `Fetch what "missive share" offers into DIR, which is created if missing, or into
the current folder. Each piece is verified by BLAKE3, and a file gets its name
only when it is whole.

If it is cut off, run it again: it fetches only what is missing, also with a new
ticket for the same files. It replaces nothing without --overwrite.`,
		Example: `  missive get mv1...
  missive get "$TICKET" ~/Downloads --json`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			g.out.begin(cmd)
			if err := g.parse(args); err != nil {
				return g.out.end(err)
			}
			err := flags.WithNode(cmd, func(node *missive.Node) error { return g.get(cmd, node) })
			if g.done { // whether or not the sharer got to hear of it
				return nil
			}
			return g.out.end(err)
		},
	}
	flags.AddDialing(cmd)
	g.out.addFlag(cmd)
	cmd.Flags().BoolVar(&g.overwrite, "overwrite", false, "replace files that differ from the share's")
	return cmd
}

type getter struct {
	out       output
	overwrite bool

	ticket, dir string
	sharer      peer.ID
	names       []string // the first few that the share puts in dir, quoted
	done        bool
}

func (g *getter) parse(args []string) error {
	t, err := ticket.Parse(args[0])
	switch {
	case err != nil:
		return cli.Usagef("%w", err)
	case t.Secret == nil:
		return cli.Usagef(`the ticket is a peer's address: get needs one that "missive share" printed`)
	case len(args) > 2:
		return cli.Usagef("get takes a ticket and at most one DIR, not %q", args[1:])
	case len(args) == 2 && args[1] == "":
		return cli.Usagef("DIR is empty: leave it out for the current folder")
	}
	g.ticket, g.sharer, g.dir = args[0], t.Peer, "."
	if len(args) == 2 {
		g.dir = args[1]
	}
	return nil
}

type doneEvent struct {
	Event   string  `json:"event"`
	Files   int64   `json:"files"`
	Bytes   int64   `json:"bytes"`
	Fetched int64   `json:"fetched"`
	Seconds float64 `json:"seconds"`
	Path    string  `json:"path"`
}

func (g *getter) get(cmd *cobra.Command, node *missive.Node) error {
	began := time.Now()
	meter := startMeter(&g.out, func() string { return pathTo(node, g.sharer) })
	got, err := share.Get(cmd.Context(), node, g.ticket, g.dir, share.Options{
		Overwrite: g.overwrite,
		Warn:      g.out.warn,
		Progress: func(p share.Progress) {
			meter.update(p)
			g.noteName(p.Path)
		},
	})
	meter.stop()
	if err != nil {
		return withAdvice(err, got)
	}
	took := time.Since(began)
	g.out.say("Got %s in %v: %s", describeSize(got.Files, got.Bytes), took.Round(time.Millisecond), strings.Join(g.names, ", "))
	if got.Fetched < got.Bytes {
		g.out.say("%s was there already.", formatBytes(got.Bytes-got.Fetched))
	}
	err = emit(&g.out, doneEvent{"done", got.Files, got.Bytes, got.Fetched, took.Seconds(), pathTo(node, g.sharer)})
	g.done = err == nil
	return err
}

// maxNames is how many of the shared paths are named at the end.
const maxNames = 10

func (g *getter) noteName(path string) {
	if len(g.names) > maxNames || strings.Contains(path, "/") {
		return
	}
	switch name := strconv.Quote(path); {
	case slices.Contains(g.names, name):
	case len(g.names) == maxNames:
		g.names = append(g.names, "and more")
	default:
		g.names = append(g.names, name)
	}
}

// withAdvice adds what the user can do next.
func withAdvice(err error, got share.Progress) error {
	switch {
	case errors.Is(err, share.ErrConflict):
		return fmt.Errorf("%w\nChoose another DIR, or add --overwrite", err)
	case errors.Is(err, share.ErrChanged):
		return fmt.Errorf("%w\nAsk for a new share: with its ticket, get fetches only what is missing", err)
	case errors.Is(err, share.ErrInterrupted), got.Fetched > 0:
		return fmt.Errorf("%w\nWhat arrived is kept. The same command resumes, also with a new ticket for the same files", err)
	}
	return err
}

// pathTo names the path in use, such as "direct udp" or "relay", or is empty while there is none.
func pathTo(node *missive.Node, id peer.ID) string {
	for _, p := range node.Stats().Paths {
		if p.Peer != id || p.State != missive.PathInUse {
			continue
		}
		if netaddr.IsRelayed(p.Remote) {
			return "relay"
		}
		return "direct " + p.Transport
	}
	return ""
}
