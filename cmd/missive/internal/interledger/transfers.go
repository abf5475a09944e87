package interledger

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/internal/base/pasted"
)

type transfersFlags struct {
	loginFlags
	query            ilp.TransferQuery
	id, since, until string
	limit            uint
	asAdmin, json    bool
}

func newTransfersCommand() *cobra.Command {
	var f transfersFlags
	cmd := &cobra.Command{
		Use:   "transfers --ledger URL --account NAME",
		Short: "List a ledger account's transfers",
		Long: `List an account's transfers, newest first. A TIME is one such as 2030-01-02T03:04:05Z,
a date such as 2030-01-02, which begins at midnight UTC, or a duration ago such as 24h.`,
		Example: "  missive transfers --ledger 127.0.0.1:3001 --account connie --state expired --since 24h",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.add(cmd)
	textFlag(cmd, &f.query.State, "state", "", "only those in this `STATE`: prepared, executed, rejected or expired")
	textFlag(cmd, &f.query.Direction, "direction", "", "only those that go this `WAY`: incoming or outgoing")
	textFlag(cmd, &f.since, "since", "", "only those prepared at this `TIME` or later")
	textFlag(cmd, &f.until, "until", "", "only those prepared before this `TIME`")
	textFlag(cmd, &f.query.After, "after", "", "go on after the transfer with this `ID`")
	textFlag(cmd, &f.id, "id", "", "only the transfer with this `ID`")
	cmd.Flags().UintVar(&f.limit, "limit", ilp.MaxPage, "list at most `N`; 0 lists all")
	cmd.Flags().BoolVar(&f.asAdmin, "admin", false, "log in as the admin, whose password is in "+adminPasswordVar+", or asked for")
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object a line")
	for _, filter := range []string{"state", "direction", "since", "until", "after"} {
		cmd.MarkFlagsMutuallyExclusive("id", filter)
	}
	return cmd
}

func (f *transfersFlags) run(cmd *cobra.Command) (err error) {
	f.query.Since, err = parseTime(cmd, "since", f.since)
	if err != nil {
		return err
	}
	f.query.Until, err = parseTime(cmd, "until", f.until)
	if err != nil {
		return err
	}
	f.query.State = ilp.State(strings.ToLower(string(f.query.State)))
	f.query.Direction = ilp.Direction(strings.ToLower(string(f.query.Direction)))
	f.query.Account = f.account
	if f.asAdmin {
		f.account, f.passwordVar = "admin", adminPasswordVar
	}
	return f.withClient(cmd, func(c *client.Client) error {
		if !cmd.Flags().Changed("id") {
			return f.list(cmd, c)
		}
		t, err := c.Transfer(cmd.Context(), f.id)
		if err != nil {
			return err
		}
		return f.print(cmd.OutOrStdout(), []ilp.Transfer{t}, true)
	})
}

func (f *transfersFlags) list(cmd *cobra.Command, c *client.Client) error {
	for listed := uint(0); ; {
		if f.limit > 0 {
			f.query.Limit = int(min(f.limit-listed, ilp.MaxPage))
		}
		page, err := c.Transfers(cmd.Context(), f.query)
		if err != nil {
			return err
		}
		if err := f.print(cmd.OutOrStdout(), page.Transfers, listed == 0); err != nil || page.Next == "" {
			return err
		}
		listed += uint(len(page.Transfers))
		if f.limit > 0 && listed >= f.limit {
			fmt.Fprintf(cmd.ErrOrStderr(), "There are more: go on with --after %s\n", terminal.Printable(page.Next))
			return nil
		}
		f.query.After = page.Next
	}
}

func (f *transfersFlags) print(out io.Writer, page []ilp.Transfer, first bool) error {
	if f.json {
		for _, t := range page {
			if err := terminal.WriteJSON(out, t); err != nil {
				return err
			}
		}
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if first {
		fmt.Fprintln(table, "PREPARED\tID\tSTATE\tFROM\tTO\tAMOUNT")
	}
	for _, t := range page {
		prepared := t.PreparedAt.UTC().Format("2006-01-02T15:04:05.000Z")
		fmt.Fprintln(table, terminal.Printable(fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%s", prepared, t.ID, t.State, t.From, t.To, t.Amount)))
	}
	return table.Flush()
}

func parseTime(cmd *cobra.Command, flag, text string) (time.Time, error) {
	if !cmd.Flags().Changed(flag) {
		return time.Time{}, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return time.Now().Add(-ago), nil
	}
	if t, err := time.Parse(time.DateOnly, text); err == nil {
		return t, nil
	}
	if t, err := pasted.Time(text); err == nil {
		return t, nil
	}
	return time.Time{}, cli.Usagef("--%s %q is not a time with its zone such as 2030-01-02T03:04:05Z, a date such as 2030-01-02, or a duration ago such as 24h", flag, text)
}
