package auth

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/ilp"
)

func TestGuessesAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGuard()
		hash, _ := g.Hash(t.Context(), "right")
		if again, _ := g.Hash(t.Context(), "right"); bytes.Equal(hash, again) || bytes.Contains(hash, []byte("right")) {
			t.Fatal("the hash is not salted")
		}
		try := func(password, source string, want error) {
			t.Helper()
			if err := g.Verify(t.Context(), "alice", hash, password, source); !errors.Is(err, want) {
				t.Fatalf("%q from %s: got %v, want %v", password, source, err, want)
			}
		}
		try("wrong", "stranger", ilp.ErrUnauthorized)
		try("right", "home", nil)
		for i := range guessBurst - 1 {
			try("wrong", fmt.Sprint("stranger ", i), ilp.ErrUnauthorized)
		}
		try("wrong", "yet another", ilp.ErrTooManyRequests)
		try("right", "yet another", ilp.ErrTooManyRequests) // or guessing could go on
		try("right", "home", nil)
		time.Sleep(guessInterval)
		try("right", "yet another", nil)

		for range guessBurst {
			try("wrong", "home", ilp.ErrUnauthorized)
		}
		try("right", "home", ilp.ErrTooManyRequests)
	})
}

func TestToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secret, hash := []byte("secret"), []byte("hash")
		token := NewToken(secret, "alice", hash)
		if !token.Valid(secret, hash) || token.Account() != "alice" {
			t.Fatal("a fresh token is refused")
		}
		if token.Valid(secret, []byte("new")) || token.Valid([]byte("other"), hash) || ("admin"+token[5:]).Valid(secret, hash) || Token("").Valid(secret, hash) {
			t.Error("a token works for another password, ledger or account")
		}
		time.Sleep(TokenLifetime)
		if token.Valid(secret, hash) {
			t.Error("a token outlives its week")
		}
	})
}
