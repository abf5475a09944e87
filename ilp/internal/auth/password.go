// Package auth checks passwords and tokens.
package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/crypto/argon2"
	"golang.org/x/time/rate"

	"github.com/missive/missive/ilp"
)

// A stored password is a version byte, a salt and a key. Version 1 is Argon2id
// with these costs; other costs need another version.
const (
	version   = 1
	saltSize  = 16
	keySize   = 32
	passes    = 2
	memoryKiB = 19 << 10
)

const (
	guessBurst    = 10
	guessInterval = 2 * time.Second
	knownSources  = 128 // remembered for each account
	parallel      = 2   // hashes at once, which bounds their memory
)

// ErrWrongPassword does not say whether the account exists.
var ErrWrongPassword = ilp.ErrUnauthorized.Errorf("wrong account name or password")

// A Guard hashes passwords and limits the rate of wrong guesses.
//
// All strangers share one allowance for each account, so many sources guess no
// faster than one. A source that has given the right password has an allowance of
// its own, so strangers cannot lock it out.
type Guard struct {
	key     []byte // keys the remembered passwords
	hashing chan struct{}

	mu       sync.Mutex
	accounts map[string]*guesses
}

type guesses struct {
	hash      []byte
	strangers *rate.Limiter
	known     *simplelru.LRU[string, *rate.Limiter]
	digest    []byte // of the right password, once seen: some clients send it with every request
}

// NewGuard returns a Guard that has seen no guesses.
func NewGuard() *Guard {
	return &Guard{key: []byte(rand.Text()), hashing: make(chan struct{}, parallel), accounts: map[string]*guesses{}}
}

// Hash returns the form in which to store a password.
func (g *Guard) Hash(ctx context.Context, password string) ([]byte, error) {
	if err := g.acquire(ctx); err != nil {
		return nil, err
	}
	defer g.release()
	salt := make([]byte, saltSize)
	_, _ = rand.Read(salt) // never fails
	return derive(password, salt), nil
}

func derive(password string, salt []byte) []byte {
	return slices.Concat([]byte{version}, salt, argon2.IDKey([]byte(password), salt, passes, memoryKiB, 1, keySize))
}

// Matches reports whether hash was made from password. It counts no guess.
func Matches(hash []byte, password string) bool {
	return len(hash) == 1+saltSize+keySize && hmac.Equal(hash, derive(password, hash[1:1+saltSize]))
}

// Verify checks a guess from source at the password of an existing account.
func (g *Guard) Verify(ctx context.Context, account string, hash []byte, password, source string) error {
	digest := MAC(g.key, password)
	if decided, err := g.judge(account, hash, digest, source, nil); decided {
		return err
	}
	if err := g.acquire(ctx); err != nil {
		return err
	}
	defer g.release()
	if decided, err := g.judge(account, hash, digest, source, nil); decided { // other guesses may have come while this one waited
		return err
	}
	_, err := g.judge(account, hash, digest, source, new(Matches(hash, password)))
	return err
}

// judge decides a guess without hashing it: by the allowance, by the remembered password,
// or by matched, the result of a hash already made. It reports whether it could.
func (g *Guard) judge(account string, hash, digest []byte, source string, matched *bool) (decided bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	state := g.guessesAt(account, hash)
	allowance, known := state.known.Get(source)
	if !known {
		allowance = state.strangers
	}
	switch {
	case allowance.Tokens() < 1:
		return true, ilp.ErrTooManyRequests.Errorf("too many wrong passwords for %s: try again in %v", account, guessInterval)
	case matched != nil && *matched, hmac.Equal(digest, state.digest):
		state.digest = digest
		if !known {
			state.known.Add(source, newAllowance())
		}
		return true, nil
	case matched != nil, state.digest != nil:
		allowance.Allow()
		return true, ErrWrongPassword
	}
	return false, nil
}

// Remember tells g that hash was made from password, which spares the first login a hash.
func (g *Guard) Remember(account string, hash []byte, password string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.guessesAt(account, hash).digest = MAC(g.key, password)
}

func (g *Guard) guessesAt(account string, hash []byte) *guesses {
	state := g.accounts[account]
	if state == nil || !slices.Equal(state.hash, hash) {
		state = &guesses{hash: hash, strangers: newAllowance()}
		state.known, _ = simplelru.NewLRU[string, *rate.Limiter](knownSources, nil) // the size is positive
		g.accounts[account] = state
	}
	return state
}

func newAllowance() *rate.Limiter { return rate.NewLimiter(rate.Every(guessInterval), guessBurst) }

func (g *Guard) acquire(ctx context.Context) error {
	select {
	case g.hashing <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *Guard) release() { <-g.hashing }

// MAC returns the HMAC-SHA256 of text.
func MAC(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
