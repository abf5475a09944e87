package messages

import (
	"github.com/spf13/cobra"

	"github.com/missive/missive/internal/base/pasted"
	"github.com/missive/missive/internal/wire"
)

// pipeProtocol is the default. Its payloads are pieces of a byte stream, and the
// reply to an empty request says that those before it have been written out.
const pipeProtocol = "/missive/pipe/1"

func addProtocolFlag(cmd *cobra.Command, protocol *string) {
	*protocol = pipeProtocol
	cmd.Flags().Var((*protocolValue)(protocol), "protocol", "the protocol's `NAME`, which both ends must agree on")
}

// A protocolValue is a flag that takes only what a node can serve.
type protocolValue string

func (p *protocolValue) String() string { return string(*p) }
func (p *protocolValue) Type() string   { return "protocol" }

func (p *protocolValue) Set(text string) error {
	*p = protocolValue(pasted.Trim(text))
	return wire.CheckProtocol(p.String())
}
