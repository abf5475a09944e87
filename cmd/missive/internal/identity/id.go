// Package identity has the id command, which prints the peer id of a key file.
package identity

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/cli"
)

// Commands returns the package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{newIDCommand()}
}

func newIDCommand() *cobra.Command {
	var flags cli.NodeFlags
	cmd := &cobra.Command{
		Use:   "id --key FILE",
		Short: "Print the peer id of a key file, creating the key if need be",
		Long: `Print the peer id that a node has when it runs with this key file.

The file holds a libp2p protobuf private key: in binary, or as base64 or hex text.
If it is missing, an Ed25519 key is created there, readable by you alone.`,
		Example: `  missive listen --allow "$(missive id --key alice.key)"`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			key, err := flags.Key(cmd)
			if err != nil {
				return err
			}
			if key == nil {
				return cli.Usagef("id needs --key FILE: without one, a node has a new id in every run")
			}
			id, err := peer.IDFromPrivateKey(key)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), id)
			return err
		},
	}
	flags.AddKey(cmd)
	return cmd
}
