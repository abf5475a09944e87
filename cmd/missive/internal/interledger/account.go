package interledger

import (
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/internal/base/pasted"
)

func newAccountCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "account",
		Short: "Create, change and list a ledger's accounts",
		Long:  "Manage a ledger's accounts as its admin, whose password is in " + adminPasswordVar + ", or asked for.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newAccountChangeCommand("create", "Create an account, with the password in "+passwordVar, true),
		newAccountChangeCommand("change", "Change an account", false),
		newAccountListCommand(),
	)
	return cmd
}

func newAccountChangeCommand(verb, short string, create bool) *cobra.Command {
	var (
		login       loginFlags
		change      = ilp.AccountChange{MustBeNew: create}
		newPassword = create
		disabled    bool
	)
	cmd := &cobra.Command{Use: verb + " NAME", Short: short, Args: cobra.ExactArgs(1)}
	login.addAdmin(cmd)
	textFlag(cmd, &change.Balance, "balance", "", "set the balance to `AMOUNT`, minting the money")
	textFlag(cmd, &change.Minimum, "minimum", "", "the lowest balance allowed: an `AMOUNT`, or -infinity for an issuer")
	if !create {
		cmd.Flags().BoolVar(&newPassword, "reset-password", false, "set the password to the one in "+passwordVar+", or ask for one")
		cmd.Flags().BoolVar(&disabled, "disabled", false, "refuse logins and new transfers; --disabled=false undoes it")
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		change.Name = pasted.Trim(args[0])
		if cmd.Flags().Changed("disabled") {
			change.Disabled = &disabled
		}
		return login.withClient(cmd, func(admin *client.Client) (err error) {
			err = checkLocalAmounts(cmd, admin, "balance", "minimum")
			if err == nil && !create {
				_, err = admin.Account(cmd.Context(), change.Name)
			}
			if err == nil && newPassword {
				change.Password, err = readPassword(cmd, passwordVar, change.Name)
			}
			if err != nil {
				return err
			}
			account, err := admin.PutAccount(cmd.Context(), change)
			if err != nil {
				return err
			}
			return printLine(cmd, "%s%s has %s %s", admin.Info().Prefix, account.Name, account.Balance, admin.Info().Currency)
		})
	}
	return cmd
}

func newAccountListCommand() *cobra.Command {
	var login loginFlags
	cmd := &cobra.Command{Use: "list", Short: "List the accounts", Args: cobra.NoArgs}
	login.addAdmin(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return login.withClient(cmd, func(admin *client.Client) error {
			accounts, err := admin.Accounts(cmd.Context())
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "NAME\tBALANCE\tHELD\tMINIMUM\tDISABLED")
			for _, a := range accounts {
				fmt.Fprintln(table, terminal.Printable(fmt.Sprintf("%s\t%s\t%s\t%s\t%t", a.Name, a.Balance, a.Held, a.Minimum, a.Disabled)))
			}
			return table.Flush()
		})
	}
	return cmd
}

func newBalanceCommand() *cobra.Command {
	var login loginFlags
	cmd := &cobra.Command{Use: "balance --ledger URL --account NAME", Short: "Show a ledger account's balance", Args: cobra.NoArgs}
	login.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return login.withClient(cmd, func(c *client.Client) error {
			account, err := c.Account(cmd.Context(), "")
			if err != nil {
				return err
			}
			if account.Held != "0" {
				return printLine(cmd, "%s %s, and %s on hold", account.Balance, c.Info().Currency, account.Held)
			}
			return printLine(cmd, "%s %s", account.Balance, c.Info().Currency)
		})
	}
	return cmd
}
