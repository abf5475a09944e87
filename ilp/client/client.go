// Package client is an Interledger client on Missive. A [Client] talks to a ledger;
// a [Carrier] takes envelopes to other clients, through that ledger, through a hub
// or directly.
//
// Errors that match [ilp.ErrUnavailable] leave the outcome open. Every change is
// idempotent, so repeat the call, with the same transfer ID, to learn it.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/auth"
	"github.com/missive/missive/ilp/internal/wire"
)

// A Client is one account's session with a ledger. It is safe for concurrent use,
// outlives restarts of the ledger, and holds nothing that needs closing.
type Client struct {
	server  *server
	session wire.Session
}

// Dial logs in to the ledger at addr. Many clients may share a node.
func Dial(ctx context.Context, node *missive.Node, addr missive.Addr, name, password string) (*Client, error) {
	l := &server{node: node, addr: addr}
	session, err := l.login(ctx, wire.Credentials{Name: name, Password: password})
	if err != nil {
		return nil, err
	}
	return &Client{server: l, session: session}, nil
}

// Address returns the address of the client's account.
func (c *Client) Address() ilp.Address { return c.session.Address }

// Info describes the ledger as it was at Dial. Only its connectors can change.
func (c *Client) Info() ilp.Info {
	info := c.session.Info
	info.Connectors = slices.Clone(info.Connectors)
	return info
}

// Connectors asks the ledger whom it recommends for quotes.
func (c *Client) Connectors(ctx context.Context) ([]ilp.Address, error) {
	info, err := call(ctx, c.server, wire.Info, wire.Nothing{})
	return info.Connectors, err
}

// Account returns the named account, or the client's own if name is empty. Only the
// admin sees another's.
func (c *Client) Account(ctx context.Context, name string) (ilp.Account, error) {
	return call(ctx, c.server, wire.Account, cmp.Or(name, c.name()))
}

// Accounts returns all accounts as of one moment. It is for the admin.
func (c *Client) Accounts(ctx context.Context) ([]ilp.Account, error) {
	return call(ctx, c.server, wire.Accounts, wire.Nothing{})
}

// PutAccount creates or changes an account.
func (c *Client) PutAccount(ctx context.Context, change ilp.AccountChange) (ilp.Account, error) {
	account, err := call(ctx, c.server, wire.PutAccount, change)
	if err == nil && change.Password != "" && account.Name == c.name() {
		_, err = c.server.login(ctx, wire.Credentials{Name: account.Name, Password: change.Password})
	}
	return account, err
}

func (c *Client) name() string {
	return strings.TrimPrefix(string(c.session.Address), c.session.Info.Prefix)
}

// Prepare holds the money for t, or moves it at once if t has no condition. An empty
// From means the client's account, and an empty ID a random one. With an error it
// returns t as it was sent, ready to be repeated.
func (c *Client) Prepare(ctx context.Context, t ilp.Transfer) (ilp.Transfer, error) {
	t.From = cmp.Or(t.From, c.Address())
	if t.ID == "" {
		t.ID = uuid.NewString()
	}
	prepared, err := call(ctx, c.server, wire.Prepare, t)
	if err != nil {
		return t, err
	}
	return prepared, nil
}

// Fulfill releases a held transfer to its payee. data, up to 32 KiB, goes to the payer.
func (c *Client) Fulfill(ctx context.Context, id string, fulfillment ilp.Fulfillment, data []byte) (ilp.Transfer, error) {
	return call(ctx, c.server, wire.Fulfill, wire.Fulfilling{ID: id, Fulfillment: fulfillment, Data: data})
}

// Reject returns an incoming transfer to its payer. Empty fields of reason default to
// F99, Application Error, triggered by this client.
func (c *Client) Reject(ctx context.Context, id string, reason ilp.Rejection) (ilp.Transfer, error) {
	reason.Code = cmp.Or(reason.Code, "F99")
	reason.Name = cmp.Or(reason.Name, "Application Error")
	reason.TriggeredBy = cmp.Or(reason.TriggeredBy, c.Address())
	return call(ctx, c.server, wire.Reject, wire.Rejecting{ID: id, Reason: reason})
}

// Transfer returns a transfer that the client is a party to.
func (c *Client) Transfer(ctx context.Context, id string) (ilp.Transfer, error) {
	return call(ctx, c.server, wire.Transfer, id)
}

// Pending returns the account's prepared transfers, incoming and outgoing.
func (c *Client) Pending(ctx context.Context) (all []ilp.Transfer, err error) {
	for after := ""; ; after = all[len(all)-1].ID {
		page, err := call(ctx, c.server, wire.Pending, after)
		if err != nil {
			return nil, err
		}
		if len(page) == 0 {
			return all, nil
		}
		all = append(all, page...)
	}
}

// Transfers returns a page of an account's transfers. Only the admin sees another's.
// A ledger that is too old to list gives an error that matches [errors.ErrUnsupported].
func (c *Client) Transfers(ctx context.Context, query ilp.TransferQuery) (ilp.TransferPage, error) {
	page, err := call(ctx, c.server, wire.Transfers, query)
	if errors.Is(err, missive.ErrUnsupported) {
		return page, fmt.Errorf("the ledger %s runs a release that cannot list transfers: %w", c.session.Info.Prefix, errors.ErrUnsupported)
	}
	return page, err
}

// DeriveID returns a transfer ID that is always the same for this account and purpose,
// and that no other account can predict. A program that restarts can so repeat a
// transfer, say for "invoice 17", without storing anything and without paying twice.
func (c *Client) DeriveID(purpose string) string {
	return uuid.NewSHA1(uuid.Nil, auth.MAC(c.session.Secret, purpose)).String()
}

// A server is a ledger or a hub that the client calls. A hub needs no login.
type server struct {
	node    *missive.Node
	addr    missive.Addr
	current atomic.Pointer[login]
}

type login struct {
	wire.Credentials
	token string
}

func (l *server) login(ctx context.Context, credentials wire.Credentials) (wire.Session, error) {
	session, err := wire.Login.Call(ctx, l.node, l.addr, "", credentials)
	if err == nil {
		l.current.Store(&login{credentials, session.Token})
	}
	return session, err
}

// call performs op, and logs in again if the token has expired.
func call[In, Out any](ctx context.Context, l *server, op wire.Op[In, Out], in In) (Out, error) {
	current := l.current.Load()
	if current == nil {
		return op.Call(ctx, l.node, l.addr, "", in)
	}
	out, err := op.Call(ctx, l.node, l.addr, current.token, in)
	if !errors.Is(err, ilp.ErrUnauthorized) {
		return out, err
	}
	session, err := l.login(ctx, l.current.Load().Credentials)
	if err != nil {
		return out, err
	}
	return op.Call(ctx, l.node, l.addr, session.Token, in)
}
