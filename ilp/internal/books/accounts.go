package books

import (
	"context"
	"errors"
	"math"
	"regexp"
	"strings"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/auth"
	"github.com/missive/missive/ilp/internal/money"
	"github.com/missive/missive/ilp/internal/store"
)

const (
	adminName   = "admin"
	noMinimum   = math.MinInt64
	maxPassword = 1024
)

var nameSyntax = regexp.MustCompile(`^[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*$`)

// CheckName returns an account's name as it is stored: in lower case.
func CheckName(name string) (string, error) {
	if len(name) < 2 || len(name) > 20 || !nameSyntax.MatchString(name) {
		return "", ilp.ErrInvalidBody.Errorf("%.64q is not an account name: use 2 to 20 letters, digits and single inner hyphens", name)
	}
	return strings.ToLower(name), nil
}

// Address returns the address of the named account.
func (b *Books) Address(name string) ilp.Address { return ilp.Address(b.info.Prefix + name) }

// Name returns the name of the account at address.
func (b *Books) Name(address ilp.Address) (string, error) {
	name, ok := strings.CutPrefix(string(address), b.info.Prefix)
	if !ok {
		return "", ilp.ErrInvalidBody.Errorf("%.100q is not an account of the ledger %s", address, b.info.Prefix)
	}
	return CheckName(name)
}

// The Five Bells client matches this text.
func errNoAccount(code ilp.Code, name string) error {
	return code.Errorf("Account `%s` does not exist", name)
}

// Account returns an account to its owner or the admin.
func (b *Books) Account(ctx context.Context, caller Caller, name string) (ilp.Account, error) {
	name, err := CheckName(name)
	if err != nil {
		return ilp.Account{}, err
	}
	account, err := b.store.Account(ctx, name)
	switch {
	case err != nil:
		return ilp.Account{}, b.clientError(err)
	case account == nil:
		return ilp.Account{}, errNoAccount(ilp.ErrNotFound, name)
	case !caller.ActsFor(name):
		return ilp.Account{}, ilp.ErrForbidden.Errorf("only its owner and the admin see the account %s", name)
	}
	return b.showAccount(*account), nil
}

// Accounts returns all accounts, as of one moment, to the admin.
func (b *Books) Accounts(ctx context.Context, caller Caller) ([]ilp.Account, error) {
	if !caller.Admin {
		return nil, ilp.ErrForbidden.Errorf("only the admin lists accounts")
	}
	rows, err := b.store.Accounts(ctx)
	accounts := make([]ilp.Account, len(rows))
	for i, row := range rows {
		accounts[i] = b.showAccount(row)
	}
	return accounts, b.clientError(err)
}

func (b *Books) showAccount(a store.Account) ilp.Account {
	minimum := ilp.Unlimited
	if a.Minimum != noMinimum {
		minimum = b.scale.Amount(a.Minimum)
	}
	return ilp.Account{
		Name: a.Name, Balance: b.scale.Amount(a.Balance), Held: b.scale.Amount(a.Held), Minimum: minimum,
		Admin: a.Admin, Disabled: a.Disabled,
	}
}

// PutAccount creates or changes an account.
func (b *Books) PutAccount(ctx context.Context, caller Caller, change ilp.AccountChange) (shown ilp.Account, created bool, err error) {
	name, err := CheckName(change.Name)
	if err != nil {
		return shown, false, err
	}
	if !caller.Admin && (caller.Name != name || change != ilp.AccountChange{Name: change.Name, Password: change.Password}) {
		return shown, false, ilp.ErrForbidden.Errorf("only the admin changes anything but your own password")
	}
	edit, err := b.readChange(ctx, change)
	if err != nil {
		return shown, false, err
	}
	defer b.credentials.forget()
	err = b.store.Update(ctx, func(tx *store.Tx) error {
		account, existing := store.Account{Name: name}, tx.Account(name)
		created = existing == nil
		if !created {
			if change.MustBeNew {
				return ilp.ErrConflict.Errorf("the account %s already exists", name)
			}
			account = *existing
		}
		edit(&account)
		if account.Balance+account.Held > money.MaxUnits {
			return errBalanceLimit(name)
		}
		tx.PutAccount(account, caller.Name)
		if change.Password != "" {
			b.guard.Remember(name, account.Password, change.Password)
		}
		shown = b.showAccount(account)
		return nil
	})
	return shown, created, b.clientError(err)
}

// readChange does the slow and fallible part of a change, outside the commit.
func (b *Books) readChange(ctx context.Context, change ilp.AccountChange) (edit func(*store.Account), err error) {
	balance, err := b.optionalUnits(change.Balance)
	if err != nil {
		return nil, err
	}
	minimum := new(int64(noMinimum))
	if change.Minimum != ilp.Unlimited {
		minimum, err = b.optionalUnits(change.Minimum)
		if err != nil {
			return nil, err
		}
	}
	if len(change.Password) > maxPassword {
		return nil, ilp.ErrInvalidBody.Errorf("a password has at most %d bytes", maxPassword)
	}
	var password *[]byte
	if change.Password != "" {
		hash, err := b.guard.Hash(ctx, change.Password)
		if err != nil {
			return nil, err
		}
		password = &hash
	}
	return func(a *store.Account) {
		set(&a.Password, password)
		set(&a.Balance, balance)
		set(&a.Minimum, minimum)
		set(&a.Admin, change.Admin)
		set(&a.Disabled, change.Disabled)
	}, nil
}

func (b *Books) optionalUnits(amount ilp.Amount) (*int64, error) {
	if amount == "" {
		return nil, nil
	}
	units, err := b.scale.Units(amount)
	return &units, err
}

func set[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

func errBalanceLimit(name string) error {
	return ilp.ErrUnprocessable.Errorf("the balance of %s would have more than %d digits", name, money.Precision)
}

// setAdminPassword makes the configured password the admin's. One that is unchanged keeps
// its hash, and with that its tokens.
func (b *Books) setAdminPassword(ctx context.Context, password string) error {
	admin, err := b.store.Account(ctx, adminName)
	switch {
	case err != nil:
		return err
	case password == "" && admin == nil:
		return errors.New("a new ledger needs a password for the account admin")
	case password == "":
		return nil
	}
	change := ilp.AccountChange{Name: adminName, Admin: new(true), Disabled: new(false)}
	if admin == nil || !auth.Matches(admin.Password, password) {
		change.Password = password
	}
	_, _, err = b.PutAccount(ctx, Caller{Admin: true}, change)
	return err
}
