package interledger

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/internal/base/pasted"
	"github.com/missive/missive/internal/base/ticket"
)

// Passwords come from the environment or the terminal, since other users can read flags.
const (
	adminPasswordVar = "MISSIVE_ADMIN_PASSWORD"
	passwordVar      = "MISSIVE_PASSWORD"
)

const ledgerUsage = "the ledger's `URL`, or its Missive address"

// loginFlags say which account of which ledger a command acts for.
type loginFlags struct {
	node            cli.NodeFlags
	wait            cli.Wait // only a command that keeps running declares it
	ledger, account string
	passwordVar     string
}

func (f *loginFlags) addAdmin(cmd *cobra.Command) {
	f.account, f.passwordVar = "admin", adminPasswordVar
	textFlag(cmd, &f.ledger, "ledger", "", ledgerUsage)
	requireFlags(cmd, "ledger")
	f.node.AddNode(cmd)
}

func (f *loginFlags) add(cmd *cobra.Command) {
	f.addAdmin(cmd)
	f.passwordVar = passwordVar
	textFlag(cmd, &f.account, "account", "", "your account's `NAME`; its password is in "+passwordVar+", or asked for")
	requireFlags(cmd, "account")
}

func (f *loginFlags) withClient(cmd *cobra.Command, use func(*client.Client) error) error {
	return f.node.WithNode(cmd, func(node *missive.Node) error {
		c, err := logIn(cmd, node, &f.wait, f.ledger, f.account, f.passwordVar)
		if err != nil {
			return err
		}
		return use(c)
	})
}

func logIn(cmd *cobra.Command, node *missive.Node, wait *cli.Wait, ledger, account, variable string) (c *client.Client, err error) {
	account = pasted.Trim(account)
	password, err := readPassword(cmd, variable, account+" at "+ledger)
	if err != nil {
		return nil, err
	}
	err = wait.For(cmd, func() error {
		addr, err := findLedger(cmd.Context(), pasted.Trim(ledger))
		if err != nil {
			return err
		}
		c, err = client.Dial(cmd.Context(), node, addr, account, password)
		if err != nil {
			return fmt.Errorf("log in as %s at %s: %w", account, ledger, err)
		}
		return nil
	})
	return c, err
}

func readPassword(cmd *cobra.Command, variable, whose string) (string, error) {
	password, err := passwordIn(variable)
	if err != nil {
		return "", err
	}
	if in, ok := cmd.InOrStdin().(*os.File); password == "" && ok && term.IsTerminal(int(in.Fd())) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Password for %s: ", whose)
		typed, err := term.ReadPassword(int(in.Fd()))
		fmt.Fprintln(cmd.ErrOrStderr())
		if err != nil {
			return "", err
		}
		password = string(typed)
	}
	if password == "" {
		return "", cli.Usagef("set %s to the password for %s", variable, whose)
	}
	return password, nil
}

// passwordIn refuses a password that nobody could type, rather than guess at the one meant.
func passwordIn(variable string) (string, error) {
	password := os.Getenv(variable)
	if strings.ContainsAny(password, "\r\n\ufeff") {
		return "", cli.Usagef("%s holds a line ending or a byte order mark, as from a file saved on Windows: remove it", variable)
	}
	return password, nil
}

// findLedger returns a ledger's Missive address, given that or its URL.
func findLedger(ctx context.Context, where string) (addr missive.Addr, err error) {
	if _, err := missive.ParseAddr(where); err == nil || strings.HasPrefix(where, "/") || ticket.Is(where) && !strings.ContainsAny(where, ".:") {
		return cli.ParseAddr(where)
	}
	if !strings.Contains(where, "://") {
		where = "http://" + where
	}
	u, err := url.Parse(where)
	if err != nil || u.Host == "" {
		return addr, cli.Usagef("--ledger %q is neither a URL nor a Missive address", where)
	}
	u.Host = strings.ToLower(u.Host)
	// Whoever can forge the answer is sent the password.
	if u.Scheme != "https" && u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback() {
		return addr, cli.Usagef("%s cannot prove which ledger it is: give an https:// URL, or the Missive address that the ledger prints", where)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return addr, err
	}
	request.Close = true
	web := http.Client{Timeout: 10 * time.Second, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := web.Do(request)
	if err != nil {
		return addr, fmt.Errorf("no ledger answers: %w", err)
	}
	defer response.Body.Close()
	var metadata struct{ Missive string }
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&metadata) != nil || metadata.Missive == "" {
		return addr, fmt.Errorf("%s is not a Missive ledger: its answer (%s) names no Missive address", where, response.Status)
	}
	return missive.ParseAddr(metadata.Missive)
}
