// Package files has the commands that hand over files and folders: share and get.
package files

import "github.com/spf13/cobra"

// Commands returns the package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{newShareCommand(), newGetCommand()}
}
