package cli

// How a command finds a peer that it knows only by its id.

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/mdns"
)

// lanHeadStart is how long the LAN has to answer before the relays are asked.
const lanHeadStart = 500 * time.Millisecond

// AddFinding declares --via, and --mdns unless [NodeFlags.AddListening] has.
func (f *NodeFlags) AddFinding(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.via, "via", nil, "look for the peer, by its id, at the relay at `ADDR`; repeatable")
	if cmd.Flags().Lookup("mdns") == nil {
		cmd.Flags().BoolVar(&f.mdns, "mdns", false, "look for the peer, by its id, on the LAN")
	}
}

// Target reads an ADDR argument, which may be a bare id if a flag says where to look.
func (f *NodeFlags) Target(text string) (missive.Addr, error) {
	addr, err := parseAddr(text)
	if err == nil && len(addr.Multiaddrs()) == 0 && len(f.via) == 0 && !f.mdns {
		err = Usagef("%v says who but not where: give the whole address that the listener printed, or --mdns, or --via RELAY", addr)
	}
	return addr, err
}

// finder returns the node's FindPeer, or nil.
func (f *NodeFlags) finder() (func(context.Context, peer.ID) ([]ma.Multiaddr, error), error) {
	relays, err := parseRelays("via", f.via)
	switch {
	case err != nil || len(relays) == 0 && !f.mdns:
		return nil, err
	case len(relays) == 0:
		return mdns.Find, nil
	case !f.mdns:
		return missive.AskRelays(relays...), nil
	}
	return func(ctx context.Context, id peer.ID) ([]ma.Multiaddr, error) {
		soon, cancel := context.WithTimeout(ctx, lanHeadStart)
		defer cancel()
		near, _ := mdns.Find(soon, id) // the relays serve then
		far, err := missive.AskRelays(relays...)(ctx, id)
		return append(near, far...), err
	}, nil
}
