// Command missive sends, receives and inspects messages between peers.
package main

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/demo"
	"github.com/missive/missive/cmd/missive/internal/diagnostics"
	"github.com/missive/missive/cmd/missive/internal/files"
	"github.com/missive/missive/cmd/missive/internal/identity"
	"github.com/missive/missive/cmd/missive/internal/interledger"
	"github.com/missive/missive/cmd/missive/internal/lan"
	"github.com/missive/missive/cmd/missive/internal/meshmap"
	"github.com/missive/missive/cmd/missive/internal/messages"
	"github.com/missive/missive/cmd/missive/internal/nat"
)

func main() {
	cli.Main(newRootCommand())
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "missive",
		Short: "Send, receive and inspect messages between peers",
		Long: `Missive is a peer-to-peer networking stack whose unit is the message.

To send files, run "missive share PATH", and give the ticket that it prints to
"missive get" on another machine.

For messages, try "missive demo". Then run "missive listen" in one terminal, and
give the address that it prints to "missive send" in another.`,
		Version: version(),
	}
	// Left to itself cobra would add -v, which here means --verbose.
	root.Flags().Bool("version", false, "print this build's version")
	addGroup(root, "Files", files.Commands())
	addGroup(root, "Messages", slices.Concat(demo.Commands(), messages.Commands()))
	addGroup(root, "Diagnostics", slices.Concat(diagnostics.Commands(), lan.Commands()))
	addGroup(root, "NAT and tunnels", nat.Commands())
	addGroup(root, "Mesh", meshmap.Commands())
	addGroup(root, "Interledger", interledger.Commands())
	root.AddCommand(identity.Commands()...)
	root.AddCommand(newVersionCommand())
	return root
}

// addGroup adds commands that --help lists under one heading.
func addGroup(root *cobra.Command, heading string, commands []*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: heading, Title: heading + ":"})
	for _, cmd := range commands {
		cmd.GroupID = heading
		root.AddCommand(cmd)
	}
}
