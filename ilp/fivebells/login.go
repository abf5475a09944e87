package fivebells

import (
	"net"
	"net/http"
	"strings"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/auth"
)

func private(serve func(*call) error) func(*call) error {
	return func(c *call) error {
		if err := c.authenticate(); err != nil {
			return err
		}
		return serve(c)
	}
}

var errAnonymous = ilp.ErrUnauthorized.Errorf("log in with Basic credentials or a Bearer token")

func (c *call) authenticate() (err error) {
	if name, password, ok := c.r.BasicAuth(); ok {
		host, _, _ := net.SplitHostPort(c.r.RemoteAddr) // all without one count as one source
		c.caller, err = c.books.Login(c.r.Context(), name, password, host)
		return err
	}
	token := c.r.URL.Query().Get("token")
	if scheme, bearer, _ := strings.Cut(c.r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		token = bearer
	}
	switch token {
	case "":
		return errAnonymous
	case "invalidToken": // the client's probe: 403 tells it that tokens work here
		return ilp.ErrForbidden.Errorf("the token is invalid")
	}
	c.caller, err = c.books.Authenticate(c.r.Context(), auth.Token(token))
	return err
}

func (c *call) token() error {
	if _, _, ok := c.r.BasicAuth(); !ok {
		return ilp.ErrUnauthorized.Errorf("a token is given for a password, not for another token")
	}
	c.w.Header().Set("Cache-Control", "no-store")
	return reply(c, http.StatusOK, struct {
		Token  auth.Token `json:"token"`
		MaxAge int64      `json:"token_max_age"`
	}{c.books.Token(c.caller), auth.TokenLifetime.Milliseconds()})
}
