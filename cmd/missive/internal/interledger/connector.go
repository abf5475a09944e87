package interledger

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/connector"
	"github.com/missive/missive/internal/base/pasted"
)

type connectorFlags struct {
	connector.Config
	node                             cli.NodeFlags
	wait                             cli.Wait
	ledgers, accounts, rates, routes []string
}

func newConnectorCommand() *cobra.Command {
	var f connectorFlags
	cmd := &cobra.Command{
		Use:   "connector --ledger URL --ledger URL --account NAME",
		Short: "Quote and forward payments between ledgers",
		Long: `Run a connector with an account on each ledger. The password for the first ledger is
in ` + passwordVar + `_1, and so on; ` + passwordVar + ` stands in for any that is not set.
On Ctrl-C, SIGTERM or SIGHUP it first settles the payments under way.`,
		Example: "  missive connector --ledger 127.0.0.1:3001 --ledger 127.0.0.1:3002 --account connie --rate EUR/USD=1.10",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.ledgers, "ledger", nil, ledgerUsage+"; at least twice")
	flags.StringArrayVar(&f.accounts, "account", nil, "the connector's account `NAME`: once, or once for each ledger")
	flags.StringArrayVar(&f.rates, "rate", nil, "a `RATE` such as EUR/USD=1.10; repeatable")
	textFlag(cmd, &f.Spread, "spread", "0.002", "the `FRACTION` of each payment to keep")
	flags.StringArrayVar(&f.routes, "route", nil, "a `ROUTE` through another connector, such as example.yen.=example.usd.mark; repeatable")
	flags.DurationVar(&f.Window, "window", 0, "the time kept for passing a fulfillment back; a longer crash can lose payments (default 40s, or 1s if --max-hold is above 10s)")
	flags.DurationVar(&f.MinWindow, "min-window", 0, "reject a payment whose own expiry leaves a shorter window (default 1s, or --window if given)")
	flags.DurationVar(&f.MaxHold, "max-hold", 0, "the longest that the connector's own money is held (default 10s, or 5m for another connector)")
	f.node.AddNode(cmd)
	f.wait.Add(cmd, "a ledger")
	requireFlags(cmd, "ledger", "account")
	return cmd
}

func (f *connectorFlags) run(cmd *cobra.Command) (err error) {
	if len(f.accounts) != 1 && len(f.accounts) != len(f.ledgers) {
		return cli.Usagef("give --account once, or once for each of the %d ledgers", len(f.ledgers))
	}
	// To a Config, zero and empty mean the default.
	for name, value := range map[string]time.Duration{"window": f.Window, "min-window": f.MinWindow, "max-hold": f.MaxHold} {
		if value == 0 && cmd.Flags().Changed(name) {
			return cli.Usagef("--%s must be above zero", name)
		}
	}
	if f.Spread == "" {
		return cli.Usagef("--spread is empty: it needs a fraction such as 0.002, or 0")
	}
	f.Rates, err = parsePairs[string]("rate", "EUR/USD=1.10", f.rates)
	if err != nil {
		return err
	}
	f.Routes, err = parsePairs[ilp.Address]("route", "example.yen.=example.usd.mark", f.routes)
	if err != nil {
		return err
	}
	f.Logger = serviceLog(cmd, slog.LevelDebug)
	return f.node.WithNode(cmd, func(node *missive.Node) error {
		var addresses []string
		for i, ledger := range f.ledgers {
			variable := fmt.Sprintf("%s_%d", passwordVar, i+1)
			if os.Getenv(variable) == "" {
				variable = passwordVar
			}
			account, err := logIn(cmd, node, &f.wait, ledger, f.accounts[i%len(f.accounts)], variable)
			if err != nil {
				return err
			}
			f.Ledgers = append(f.Ledgers, account)
			addresses = append(addresses, string(account.Address()))
		}
		ctx, release := untilHangup(cmd.Context())
		defer release()
		c, err := connector.Start(ctx, f.Config)
		if err != nil {
			return err
		}
		_ = printLine(cmd, "Connecting %s", strings.Join(addresses, ", ")) // a connector needs no output
		return awaitConnector(ctx, c, f.Logger)
	})
}

// untilHangup makes a closing terminal, which may send SIGHUP more than once, a request
// to stop rather than a crash. Under nohup the signal stays ignored.
func untilHangup(ctx context.Context) (context.Context, context.CancelFunc) {
	if signal.Ignored(syscall.SIGHUP) {
		return context.WithCancel(ctx)
	}
	return signal.NotifyContext(ctx, syscall.SIGHUP)
}

func awaitConnector(ctx context.Context, c *connector.Connector, log *slog.Logger) error {
	failed := make(chan error, 1)
	go func() { failed <- c.Wait() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	log.Info("settling the payments under way; a second signal abandons them")
	return c.Shutdown(context.WithoutCancel(ctx))
}

func parsePairs[Value ~string](flag, example string, pairs []string) (map[string]Value, error) {
	parsed := map[string]Value{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		key = pasted.Trim(key)
		if !ok {
			return nil, cli.Usagef("--%s %q must look like %s", flag, pair, example)
		}
		if _, repeated := parsed[key]; repeated {
			return nil, cli.Usagef("--%s gives %s twice", flag, key)
		}
		parsed[key] = Value(pasted.Trim(value))
	}
	return parsed, nil
}
