package fivebells

import (
	"errors"
	"net/http"
	"strings"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/books"
	"github.com/missive/missive/ilp/internal/jsonx"
)

type account struct {
	ID       string     `json:"id"`
	Name     string     `json:"name"`
	Ledger   string     `json:"ledger,omitempty"`
	Balance  ilp.Amount `json:"balance,omitempty"`
	Held     ilp.Amount `json:"held,omitempty"`
	Minimum  ilp.Amount `json:"minimum_allowed_balance,omitempty"`
	Admin    *bool      `json:"is_admin,omitempty"`
	Disabled *bool      `json:"is_disabled,omitempty"`
	Password string     `json:"password,omitempty"` // in requests only
}

func (c *call) listAccounts() error {
	accounts, err := c.books.Accounts(c.r.Context(), c.caller)
	if err != nil {
		return err
	}
	shown := make([]account, len(accounts))
	for i, a := range accounts {
		shown[i] = c.showAccount(a)
	}
	return reply(c, http.StatusOK, shown)
}

func (c *call) getAccount() error {
	name, err := c.pathName()
	if err != nil {
		return err
	}
	outline := account{ID: c.accountURL(c.books.Address(name)), Name: name, Ledger: c.base}
	if err := c.authenticate(); errors.Is(err, errAnonymous) {
		return reply(c, http.StatusOK, outline)
	} else if err != nil {
		return err
	}
	switch a, err := c.books.Account(c.r.Context(), c.caller, name); {
	case errors.Is(err, ilp.ErrForbidden):
		return reply(c, http.StatusOK, outline)
	case err != nil:
		return err
	default:
		return reply(c, http.StatusOK, c.showAccount(a))
	}
}

func (c *call) putAccount() error {
	name, err := c.pathName()
	if err != nil {
		return err
	}
	in, err := read[account](c)
	if err != nil {
		return err
	}
	if in.Name != "" && !strings.EqualFold(in.Name, name) {
		return ilp.ErrInvalidBody.Errorf("the name in the body must be the one in the path, %s", name)
	}
	a, created, err := c.books.PutAccount(c.r.Context(), c.caller, ilp.AccountChange{
		Name: name, Password: in.Password, Balance: in.Balance, Minimum: in.Minimum, Admin: in.Admin, Disabled: in.Disabled,
	})
	if err != nil {
		return err
	}
	return reply(c, createdIf(created), c.showAccount(a))
}

func (c *call) showAccount(a ilp.Account) account {
	shown := account{
		ID: c.accountURL(c.books.Address(a.Name)), Name: a.Name, Ledger: c.base,
		Balance: a.Balance, Held: a.Held, Minimum: a.Minimum, Disabled: &a.Disabled,
	}
	if a.Admin {
		shown.Admin = &a.Admin
	}
	return shown
}

func (c *call) pathName() (string, error) {
	name, err := books.CheckName(c.r.PathValue("name"))
	if err != nil {
		return "", errBadURI.Errorf("%s", jsonx.Refusal(err).Message)
	}
	return name, nil
}

func nameOf(address ilp.Address) string {
	return string(address[strings.LastIndexByte(string(address), '.')+1:])
}

func (c *call) accountURL(address ilp.Address) string { return c.base + "/accounts/" + nameOf(address) }

// address reads an account's URL, or its ILP address.
func (c *call) address(text string) (ilp.Address, error) {
	name, isURL := strings.CutPrefix(text, c.base+"/accounts/")
	if !isURL && strings.Contains(text, "/") {
		return "", ilp.ErrInvalidBody.Errorf("%.100q is not an account under %s/accounts/", text, c.base)
	}
	if isURL {
		text = string(c.books.Address(name))
	}
	name, err := c.books.Name(ilp.Address(text))
	return c.books.Address(name), err
}
