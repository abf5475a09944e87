package books

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/auth"
	"github.com/missive/missive/ilp/internal/store"
)

// credentialsAge is how long another process's change of password or rights can go unseen.
const credentialsAge = time.Second

var errBadToken = ilp.ErrUnauthorized.Errorf("the token is invalid or has expired")

// A Caller is an account that has proved who it is.
type Caller struct {
	Name     string
	Admin    bool
	password []byte
}

// ActsFor reports whether c is the named account, or the admin.
func (c Caller) ActsFor(name string) bool { return c.Admin || c.Name == name }

// Login checks a password. source identifies the client, for the limit on wrong guesses.
func (b *Books) Login(ctx context.Context, name, password, source string) (Caller, error) {
	name, err := CheckName(name)
	if err != nil {
		return Caller{}, auth.ErrWrongPassword
	}
	account, err := b.store.Account(ctx, name)
	if err != nil {
		return Caller{}, b.clientError(err)
	}
	if account == nil || account.Password == nil {
		return Caller{}, auth.ErrWrongPassword
	}
	if err := b.guard.Verify(ctx, name, account.Password, password, source); err != nil {
		return Caller{}, err
	}
	return callerOf(account)
}

// Token returns a token that stands for caller.
func (b *Books) Token(caller Caller) auth.Token {
	return auth.NewToken(b.store.Secret, caller.Name, caller.password)
}

// Authenticate checks a token.
func (b *Books) Authenticate(ctx context.Context, token auth.Token) (Caller, error) {
	return b.identify(ctx, token.Account(), func(hash []byte) bool { return token.Valid(b.store.Secret, hash) })
}

// Recheck tells a long-lived connection whether caller's login still stands.
func (b *Books) Recheck(ctx context.Context, caller Caller) error {
	now, err := b.identify(ctx, caller.Name, func(hash []byte) bool { return bytes.Equal(hash, caller.password) })
	if err == nil && caller.Admin && !now.Admin {
		return errBadToken
	}
	return err
}

func (b *Books) identify(ctx context.Context, name string, proves func(hash []byte) bool) (Caller, error) {
	account, generation := b.credentials.get(name)
	if account != nil && !account.Disabled && proves(account.Password) {
		return callerOf(account)
	}
	if _, err := CheckName(name); err != nil {
		return Caller{}, errBadToken
	}
	account, err := b.store.Account(ctx, name)
	if err != nil {
		return Caller{}, b.clientError(err)
	}
	if account == nil || !proves(account.Password) {
		return Caller{}, errBadToken
	}
	b.credentials.put(account, generation)
	return callerOf(account)
}

func callerOf(account *store.Account) (Caller, error) {
	if account.Disabled {
		return Caller{}, ilp.ErrForbidden.Errorf("the account %s is disabled", account.Name)
	}
	return Caller{Name: account.Name, Admin: account.Admin, password: account.Password}, nil
}

// credentials spares each call a read of its account. It is emptied as a whole, when
// it grows old and when this process changes an account.
type credentials struct {
	mu         sync.Mutex
	accounts   map[string]*store.Account
	since      time.Time
	generation int
}

func (c *credentials) get(name string) (account *store.Account, generation int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.since) > credentialsAge {
		c.accounts = map[string]*store.Account{}
		c.since = time.Now()
		c.generation++
	}
	return c.accounts[name], c.generation
}

func (c *credentials) put(account *store.Account, generation int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if generation == c.generation {
		c.accounts[account.Name] = account
	}
}

func (c *credentials) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.since = time.Time{}
}
