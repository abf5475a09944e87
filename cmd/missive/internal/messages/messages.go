// Package messages has the commands that send and receive messages: listen, send and request.
package messages

import "github.com/spf13/cobra"

// Commands returns the package's commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{newListenCommand(), newSendCommand(), newRequestCommand(), newPipeCommand()}
}
