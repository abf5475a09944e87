package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/internal/base/keyfile"
	"github.com/missive/missive/internal/base/pasted"
	"github.com/missive/missive/transport/webtransport"
)

// NodeFlags are the flags that configure a command's node.
type NodeFlags struct {
	Addrs       []string // where to listen
	DefaultAddr string   // what AddListening makes the default of --addr, if not loopback
	ServePerf   bool
	ServeRelay  *missive.RelayLimits
	Configure   func(*missive.Config) error // if set, adds what a command's own flags ask for

	keyFile               string
	verbose               bool
	allow                 []string
	admit                 func(peer.ID) error // what Config made of allow
	via, origins          []string
	mdns, mapPort, ticket bool
	relays                relayFlags
	stops                 []func() // of what Expose has started
}

// AddKey declares --key alone.
func (f *NodeFlags) AddKey(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.keyFile, "key", "", "keep this node's identity in `FILE`, which is created if missing")
}

// AddNode declares the flags of every command that has a node.
func (f *NodeFlags) AddNode(cmd *cobra.Command) {
	f.AddKey(cmd)
	cmd.Flags().BoolVarP(&f.verbose, "verbose", "v", false, "log what the node does, on standard error")
}

// AddDialing declares the flags of a command that dials an ADDR.
func (f *NodeFlags) AddDialing(cmd *cobra.Command) {
	f.AddNode(cmd)
	f.AddFinding(cmd)
}

// AddPunching declares the flags of a command that dials, and may leave a relay.
func (f *NodeFlags) AddPunching(cmd *cobra.Command) {
	f.AddDialing(cmd)
	cmd.Flags().StringArrayVar(&f.Addrs, "addr", nil, "listen on `HOST:PORT` or a multiaddr, which punching a hole for TCP needs; repeatable")
}

// AddListening declares the flags of a command that also listens.
func (f *NodeFlags) AddListening(cmd *cobra.Command) {
	f.AddNode(cmd)
	cmd.Flags().BoolVar(&f.ticket, "ticket", false, "print a ticket in place of the address")
	cmd.Flags().BoolVar(&f.mdns, "mdns", false, "be found on the LAN by mDNS; --addr then defaults to every interface")
	cmd.Flags().BoolVar(&f.mapPort, "map-port", false, "have the gateway forward a port, by UPnP or NAT-PMP; --addr then defaults to every interface")
	cmd.Flags().StringArrayVar(&f.Addrs, "addr", []string{cmp.Or(f.DefaultAddr, "127.0.0.1:0")}, "listen on `HOST:PORT` or a multiaddr; repeatable")
	cmd.Flags().StringArrayVar(&f.allow, "allow", nil, "admit only this `PEER` id; repeatable (default anyone)")
	cmd.Flags().StringArrayVar(&f.origins, "origin", nil, "of web pages, admit only those from this `URL`; repeatable (default any)")
}

// OnlyDial is for a command that has the flags to listen, but dials this time. It refuses those
// that need mode, the flag that would make it listen.
func (f *NodeFlags) OnlyDial(cmd *cobra.Command, mode string) error {
	for _, name := range []string{"allow", "origin", "ticket", "map-port", "relay", "nearest", "autonat", "wait"} {
		if cmd.Flags().Changed(name) {
			return Usagef("--%s has no effect without %s", name, mode)
		}
	}
	if !cmd.Flags().Changed("addr") {
		f.Addrs = nil
	}
	return nil
}

// Key returns the key that --key names, or nil without the flag.
func (f *NodeFlags) Key(cmd *cobra.Command) (crypto.PrivKey, error) {
	if !cmd.Flags().Changed("key") {
		return nil, nil
	}
	if f.keyFile == "" {
		return nil, Usagef("--key is empty: it needs a file name")
	}
	key, created, err := keyfile.LoadOrCreate(f.keyFile)
	// Only to a person: a script expects a listener's address first.
	if created && terminal.Is(cmd.ErrOrStderr()) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Created a new key in %s.\n", f.keyFile)
	}
	return key, err
}

// KeyFile returns the path that --key names, or "".
func (f *NodeFlags) KeyFile() string { return f.keyFile }

// Allowed returns the peers that --allow names.
func (f *NodeFlags) Allowed() ([]peer.ID, error) { return parsePeers("allow", f.allow) }

// Admits reports whether --allow lets a peer in. Call it only once the node has started.
func (f *NodeFlags) Admits(id peer.ID) bool { return f.admit == nil || f.admit(id) == nil }

// Logger returns a logger to standard error, whose level --verbose lowers.
func (f *NodeFlags) Logger(cmd *cobra.Command) *slog.Logger {
	level := slog.LevelInfo
	if f.verbose {
		level = slog.LevelDebug
	}
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
}

// Config returns what the flags ask for.
func (f *NodeFlags) Config(cmd *cobra.Command) (missive.Config, error) {
	config := missive.Config{Listen: pasted.List(f.Addrs...), ServePerf: f.ServePerf, ServeRelay: f.ServeRelay}
	if len(f.Addrs) > 0 && len(config.Listen) == 0 {
		return config, Usagef("--addr is empty: it needs a host:port or a multiaddr")
	}
	if len(f.Addrs) > 0 && !cmd.Flags().Changed("addr") && (f.mdns || f.mapPort) {
		config.Listen = []string{":0"}
	}
	config.Origins = pasted.List(f.origins...)
	if len(f.origins) > 0 && len(config.Origins) == 0 {
		return config, Usagef("--origin is empty: it needs one like https://example.com")
	}
	allowed, err := f.Allowed()
	if err != nil {
		return config, err
	}
	if len(allowed) > 0 {
		f.admit = missive.AllowOnly(allowed...)
		config.Admit = f.admit
	}
	if f.verbose {
		config.Logger = f.Logger(cmd)
	}
	if err := f.relays.parse(cmd); err != nil {
		return config, err
	}
	config.FindPeer, err = f.finder()
	if err != nil {
		return config, err
	}
	config.Transports = append(config.Transports, webtransport.New())
	config.Key, err = f.Key(cmd)
	if err == nil && f.Configure != nil {
		err = f.Configure(&config)
	}
	return config, err
}

// WithNode starts a node, uses it and closes it.
func (f *NodeFlags) WithNode(cmd *cobra.Command, use func(*missive.Node) error) error {
	config, err := f.Config(cmd)
	if err != nil {
		return err
	}
	node, err := missive.New(config)
	if err != nil {
		return err
	}
	err = use(node)
	for _, stop := range f.stops {
		stop()
	}
	closeErr := node.Close()
	if cmd.Context().Err() != nil {
		return errors.Join(err, closeErr) // only Close knows what an interruption left undelivered
	}
	return cmp.Or(err, closeErr)
}

// AwaitAnswer returns once the peer has answered all that was asked of it so far.
// Dialling alone does not wait to learn whether the peer admits us.
func AwaitAnswer(ctx context.Context, node *missive.Node, to missive.Addr) error {
	const unserved = "/missive/nobody-serves-this/1"
	if _, err := node.Request(ctx, to, unserved, nil); !errors.Is(err, missive.ErrUnsupported) {
		return err
	}
	return nil
}
