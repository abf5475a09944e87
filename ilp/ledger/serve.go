package ledger

import (
	"context"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/auth"
	"github.com/missive/missive/ilp/internal/books"
	"github.com/missive/missive/ilp/internal/wire"
)

// Serve answers clients on node. A node serves one ledger.
func (l *Ledger) Serve(node *missive.Node) {
	b := books.Of(l)
	wire.Info.Handle(node, func(context.Context, wire.Sender, wire.Nothing) (ilp.Info, error) { return b.Info(), nil })
	wire.Login.Handle(node, l.login)

	handle(b, node, wire.Account, b.Account)
	handle(b, node, wire.Accounts, func(ctx context.Context, caller books.Caller, _ wire.Nothing) ([]ilp.Account, error) {
		return b.Accounts(ctx, caller)
	})
	handle(b, node, wire.PutAccount, func(ctx context.Context, caller books.Caller, change ilp.AccountChange) (ilp.Account, error) {
		account, _, err := b.PutAccount(ctx, caller, change)
		return account, err
	})

	handle(b, node, wire.Prepare, func(ctx context.Context, caller books.Caller, t ilp.Transfer) (ilp.Transfer, error) {
		request, err := books.FromNative(t)
		if err != nil {
			return ilp.Transfer{}, err
		}
		return public(b.Prepare(ctx, caller, request))
	})
	handle(b, node, wire.Fulfill, func(ctx context.Context, caller books.Caller, f wire.Fulfilling) (ilp.Transfer, error) {
		return public(b.Fulfill(ctx, caller, f.ID, f.Fulfillment, f.Data))
	})
	handle(b, node, wire.Reject, func(ctx context.Context, caller books.Caller, r wire.Rejecting) (ilp.Transfer, error) {
		return public(b.Reject(ctx, caller, r.ID, r.Reason))
	})
	handle(b, node, wire.Transfer, func(ctx context.Context, caller books.Caller, id string) (ilp.Transfer, error) {
		t, err := b.Transfer(ctx, caller, id)
		return t.Native(), err
	})
	handle(b, node, wire.Pending, b.Pending)
	handle(b, node, wire.Transfers, l.transfers)

	handle(b, node, wire.Cursor, func(ctx context.Context, _ books.Caller, _ wire.Nothing) (int64, error) { return b.Cursor(ctx) })
	handle(b, node, wire.Events, l.events)

	wire.LedgerMail.Serve(b.Lifetime(), node, b.Exchange(), b.Log(), func(ctx context.Context, sender wire.Sender, e *envelope.Envelope) error {
		caller, err := b.Authenticate(ctx, auth.Token(sender.Token))
		if err != nil {
			return err
		}
		return b.CheckSender(caller, e)
	})
}

// handle serves op to callers with a valid token.
func handle[In, Out any](b *books.Books, node *missive.Node, op wire.Op[In, Out], serve func(context.Context, books.Caller, In) (Out, error)) {
	op.Handle(node, func(ctx context.Context, sender wire.Sender, in In) (out Out, err error) {
		caller, err := b.Authenticate(ctx, auth.Token(sender.Token))
		if err != nil {
			return out, err
		}
		return serve(ctx, caller, in)
	})
}

func public(t books.Transfer, _ bool, err error) (ilp.Transfer, error) { return t.Native(), err }

func (l *Ledger) login(ctx context.Context, sender wire.Sender, in wire.Credentials) (wire.Session, error) {
	b := books.Of(l)
	caller, err := b.Login(ctx, in.Name, in.Password, sender.Peer.String())
	if err != nil {
		return wire.Session{}, err
	}
	return wire.Session{
		Token: string(b.Token(caller)), Address: b.Address(caller.Name), Info: b.Info(),
		Secret: b.Secret("account " + caller.Name),
	}, nil
}

func (l *Ledger) transfers(ctx context.Context, caller books.Caller, query ilp.TransferQuery) (ilp.TransferPage, error) {
	transfers, next, err := books.Of(l).Transfers(ctx, caller, query)
	page := ilp.TransferPage{Transfers: make([]ilp.Transfer, len(transfers)), Next: next}
	for i, t := range transfers {
		page.Transfers[i] = t.Native()
	}
	return page, err
}

func (l *Ledger) events(ctx context.Context, caller books.Caller, poll wire.Poll) (page wire.Page, err error) {
	wait := wire.PollWait
	if poll.Immediate {
		wait = 0
	}
	events, next, err := books.Of(l).Events(ctx, caller, caller.Name, poll.After, wait)
	for _, event := range events {
		page.Events = append(page.Events, wire.Event{Cursor: event.Cursor, Transfer: event.Transfer.Native()})
	}
	page.Next = next
	return page, err
}
