// Package nat has the commands that reach peers behind NATs: relay and tunnel.
package nat

import "github.com/spf13/cobra"

// Commands returns the package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{newRelayCommand(), newTunnelCommand()}
}
