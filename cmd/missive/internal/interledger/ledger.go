package interledger

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/ilp/fivebells"
	"github.com/missive/missive/ilp/ledger"
	"github.com/missive/missive/internal/base/pasted"
)

type ledgerFlags struct {
	ledger.Config
	node              cli.NodeFlags
	http, url         string
	certFile, keyFile string
	insecure          bool
	announce          []string
}

func newLedgerCommand() *cobra.Command {
	var f ledgerFlags
	cmd := &cobra.Command{
		Use:   "ledger --db FILE --prefix PREFIX --currency CODE",
		Short: "Run an Interledger ledger",
		Long: `Run a ledger: accounts and conditional transfers, served over Missive and through
the Five Bells HTTP API. The account admin gets the password in ` + adminPasswordVar + `.`,
		Example: "  " + adminPasswordVar + "=... missive ledger --db usd.db --http 127.0.0.1:3000 --prefix example.usd. --currency USD",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.Database, "db", "", "an SQLite `FILE`, created if missing, or a postgres:// URL")
	textFlag(cmd, &f.Prefix, "prefix", "", "the `PREFIX` of every account's address, such as example.red.")
	textFlag(cmd, &f.Currency, "currency", "", "the currency's `CODE`, such as USD")
	flags.IntVar(&f.Scale, "scale", 2, "decimal places")
	flags.StringArrayVar(&f.Connectors, "connector", nil, "recommend the account `NAME` for quotes; repeatable")
	textFlag(cmd, &f.http, "http", "127.0.0.1:3000", "serve HTTP on `HOST:PORT`")
	textFlag(cmd, &f.url, "url", "", "the public `URL`, if a proxy stands in front (default: as each request has it)")
	flags.StringVar(&f.certFile, "tls-cert", "", "serve HTTPS with the PEM certificate in `FILE`")
	flags.StringVar(&f.keyFile, "tls-key", "", "the `FILE` with that certificate's key")
	flags.BoolVar(&f.insecure, "insecure", false, "serve plain HTTP beyond loopback, where others can read passwords")
	flags.StringArrayVar(&f.node.Addrs, "addr", nil, "serve Missive on `HOST:PORT` or a multiaddr; repeatable (default: UDP on the HTTP port)")
	flags.StringArrayVar(&f.announce, "announce", nil, "tell clients to reach Missive at this `HOST:PORT` or multiaddr instead, as behind a NAT; repeatable")
	f.node.AddNode(cmd)
	requireFlags(cmd, "db", "prefix", "currency")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func (f *ledgerFlags) run(cmd *cobra.Command) (err error) {
	f.AdminPassword, err = passwordIn(adminPasswordVar)
	if err != nil {
		return err
	}
	if f.AdminPassword == "" {
		return cli.Usagef("set %s to the password for the account admin; there is no default", adminPasswordVar)
	}
	f.Logger = serviceLog(cmd, slog.LevelInfo)
	f.Connectors = pasted.List(f.Connectors...)
	listener, scheme, err := f.listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	l, err := ledger.Open(cmd.Context(), f.Config)
	if err != nil {
		return err
	}
	node, err := f.startNode(cmd, l, listener.Addr().(*net.TCPAddr))
	if err != nil {
		return errors.Join(err, l.Close())
	}
	defer func() {
		err = errors.Join(err, l.Close())
		_ = node.Close() // what it could not deliver, clients ask for again
	}()
	l.Serve(node)
	handler, err := fivebells.Handler(l, fivebells.Config{URL: f.url, Missive: node.Addr()})
	if err != nil {
		return err
	}
	if f.Scale == 0 {
		f.Logger.Warn("ilp-plugin-bells does not connect to a ledger whose scale is 0")
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s\n%s\n", cmp.Or(f.url, scheme+listener.Addr().String()), node.Addr())
	return serveHTTP(cmd.Context(), listener, handler, f.Logger)
}

// startNode gives the node an address that survives a restart: by default, the key in
// the database and the HTTP port.
func (f *ledgerFlags) startNode(cmd *cobra.Command, l *ledger.Ledger, http *net.TCPAddr) (*missive.Node, error) {
	config, err := f.node.Config(cmd)
	if err != nil {
		return nil, err
	}
	config.Announce = pasted.List(f.announce...)
	if config.Key == nil {
		config.Key = l.Key()
	}
	if len(config.Listen) == 0 {
		family, ip := "ip4", http.IP
		if ip.IsUnspecified() {
			ip = net.IPv4zero
		} else if ip.To4() == nil {
			family = "ip6"
		}
		port := http.Port
		if strings.HasSuffix(f.http, ":0") { // the port that is free for TCP may be taken for UDP
			port = 0
		}
		config.Listen = []string{fmt.Sprintf("/%s/%s/udp/%d/noise", family, ip, port)}
	}
	return missive.New(config)
}

func serviceLog(cmd *cobra.Command, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
}

func requireFlags(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
}
