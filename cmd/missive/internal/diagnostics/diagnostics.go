// Package diagnostics has the commands that examine a peer and the route to it: route, ping,
// identify and perf.
package diagnostics

import "github.com/spf13/cobra"

// Commands returns the package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{newRouteCommand(), newPingCommand(), newIdentifyCommand(), newPerfCommand()}
}
