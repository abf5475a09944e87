package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
)

// nodeFlags are the flags that configure a command's node.
type nodeFlags struct {
	keyFile string
	verbose bool
	addrs   []string
	allow   []string
	admit   func(peer.ID) error // what config made of allow

	servePerf  bool
	serveRelay *missive.RelayLimits
}

// addKey declares --key alone.
func (f *nodeFlags) addKey(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.keyFile, "key", "", "keep this node's identity in `FILE`, which is created if missing")
}

// addDialing declares the flags of a command that only dials.
func (f *nodeFlags) addDialing(cmd *cobra.Command) {
	f.addKey(cmd)
	cmd.Flags().BoolVarP(&f.verbose, "verbose", "v", false, "log what the node does, on standard error")
}

// addPunching declares the flags of a command that dials, and may leave a relay.
func (f *nodeFlags) addPunching(cmd *cobra.Command) {
	f.addDialing(cmd)
	cmd.Flags().StringArrayVar(&f.addrs, "addr", nil, "listen on `HOST:PORT` or a multiaddr, which punching a hole for TCP needs; repeatable")
}

// addListening declares the flags of a command that also listens.
func (f *nodeFlags) addListening(cmd *cobra.Command) {
	f.addDialing(cmd)
	cmd.Flags().StringArrayVar(&f.addrs, "addr", []string{"127.0.0.1:0"}, "listen on `HOST:PORT` or a multiaddr; repeatable")
	cmd.Flags().StringArrayVar(&f.allow, "allow", nil, "admit only this `PEER` id; repeatable (default anyone)")
}

// key returns the key that --key names, or nil without the flag.
func (f *nodeFlags) key(cmd *cobra.Command) (crypto.PrivKey, error) {
	if !cmd.Flags().Changed("key") {
		return nil, nil
	}
	if f.keyFile == "" {
		return nil, usagef("--key is empty: it needs a file name")
	}
	key, created, err := loadKey(f.keyFile)
	// Only to a person: a script expects a listener's address first.
	if created && isTerminal(cmd.ErrOrStderr()) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Created a new key in %s.\n", f.keyFile)
	}
	return key, err
}

func (f *nodeFlags) logger(cmd *cobra.Command) *slog.Logger {
	level := slog.LevelInfo
	if f.verbose {
		level = slog.LevelDebug
	}
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
}

// config returns what the flags ask for.
func (f *nodeFlags) config(cmd *cobra.Command) (missive.Config, error) {
	config := missive.Config{Listen: splitList(f.addrs...), ServePerf: f.servePerf, ServeRelay: f.serveRelay}
	if len(f.addrs) > 0 && len(config.Listen) == 0 {
		return config, usagef("--addr is empty: it needs a host:port or a multiaddr")
	}
	allowed, err := parsePeers("allow", f.allow)
	if err != nil {
		return config, err
	}
	if len(allowed) > 0 {
		f.admit = missive.AllowOnly(allowed...)
		config.Admit = f.admit
	}
	if f.verbose {
		config.Logger = f.logger(cmd)
	}
	config.Key, err = f.key(cmd)
	return config, err
}

// withNode starts a node, uses it and closes it.
func (f *nodeFlags) withNode(cmd *cobra.Command, use func(*missive.Node) error) error {
	config, err := f.config(cmd)
	if err != nil {
		return err
	}
	node, err := missive.New(config)
	if err != nil {
		return err
	}
	err = use(node)
	closeErr := node.Close()
	if cmd.Context().Err() != nil {
		return errors.Join(err, closeErr) // only Close knows what an interruption left undelivered
	}
	return cmp.Or(err, closeErr)
}
