package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/share"
)

func newShareCommand() *cobra.Command {
	s := sharer{flags: cli.NodeFlags{DefaultAddr: ":0"}}
	cmd := &cobra.Command{
		Use:   "share PATH...",
		Short: "Offer files and folders to whoever holds a ticket",
		Long: `Hash the files and folders, print a ticket on standard output, and serve them
to "missive get TICKET" until Ctrl-C. Only the ticket's holders can fetch.

It listens on every interface unless --addr says otherwise. With --relay it can
be reached from behind a NAT. The same files, --key and --addr give the same ticket.

A PATH that is a link is followed. Inside a folder, links that stay inside it
are shared as links; other links, sockets and devices are left out, with a warning.`,
		Example: `  missive share photos notes.txt
  missive share . --relay "$RELAY"`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			s.out.begin(cmd)
			err := s.flags.WithNode(cmd, func(node *missive.Node) error { return s.serve(cmd, node, paths) })
			if s.served { // each getter that was cut off has been reported
				return nil
			}
			return s.out.end(err)
		},
	}
	s.flags.AddListening(cmd)
	s.flags.AddRelays(cmd)
	s.out.addFlag(cmd)
	cmd.Flag("ticket").Hidden = true // it always prints one
	return cmd
}

type sharer struct {
	flags  cli.NodeFlags
	out    output
	served bool // until Ctrl-C
}

func (s *sharer) serve(cmd *cobra.Command, node *missive.Node, paths []string) error {
	meter := startMeter(&s.out, func() string { return "" })
	files, err := share.Open(cmd.Context(), paths, share.Options{Progress: meter.update, Exclude: s.ownFiles(cmd), Warn: func(why error) {
		s.out.warn(fmt.Errorf("left out %w", why))
	}})
	meter.stop()
	if err != nil {
		return err
	}
	defer files.Close()
	err = s.flags.Expose(cmd, node, func() error {
		ticket, err := files.Serve(node, s.report)
		if err != nil {
			return err
		}
		count, bytes := files.Size()
		return s.printTicket(ticketEvent{Event: "ticket", Ticket: ticket, Files: count, Bytes: bytes})
	})
	if err != nil {
		return err
	}
	<-cmd.Context().Done()
	s.served = true
	return nil
}

// ownFiles returns what keeps the command's own files out of the share: its key, which is a secret,
// and its output, which would change.
func (s *sharer) ownFiles(cmd *cobra.Command) func(string, fs.FileInfo) error {
	key, _ := os.Stat(s.flags.KeyFile()) // without one it is nil, and the same as no file
	var outputs []fs.FileInfo
	for _, w := range []io.Writer{cmd.OutOrStdout(), cmd.ErrOrStderr()} {
		if file, ok := w.(*os.File); ok {
			info, _ := file.Stat() // likewise
			outputs = append(outputs, info)
		}
	}
	return func(_ string, info fs.FileInfo) error {
		isIt := func(own fs.FileInfo) bool { return os.SameFile(own, info) }
		switch {
		case isIt(key):
			return errors.New("it is this node's private key")
		case slices.ContainsFunc(outputs, isIt):
			return errors.New("it is this command's output")
		}
		return nil
	}
}

type ticketEvent struct {
	Event  string `json:"event"`
	Ticket string `json:"ticket"`
	Files  int64  `json:"files"`
	Bytes  int64  `json:"bytes"`
}

func (s *sharer) printTicket(e ticketEvent) error {
	if s.out.json {
		return emit(&s.out, e)
	}
	s.out.say("Sharing %s until Ctrl-C. To fetch, run \"missive get\" with this ticket:", describeSize(e.Files, e.Bytes))
	_, err := fmt.Fprintln(s.out.stdout, e.Ticket)
	return err
}

type transferEvent struct {
	Event string `json:"event"`
	Peer  string `json:"peer"`
	Sent  int64  `json:"sent"`
	Error string `json:"error,omitempty"`
}

func (s *sharer) report(t share.Transfer) {
	e := transferEvent{Peer: t.Peer.String(), Sent: t.Sent}
	switch {
	case !t.Ended:
		e.Event = "started"
		s.out.say("%s is fetching.", t.Peer)
	case t.Err == nil:
		e.Event = "finished"
		s.out.say("%s has everything; %s sent.", t.Peer, formatBytes(t.Sent))
	default:
		e.Event, e.Error = "failed", t.Err.Error()
		s.out.say("%s did not finish, after %s: %v", t.Peer, formatBytes(t.Sent), t.Err)
	}
	_ = emit(&s.out, e) // whoever read the ticket may have left, and the share goes on
}
