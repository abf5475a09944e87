package books

import (
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/exchange"
)

// Exchange carries the messages between the ledger's clients. Call CheckSender on each first.
func (b *Books) Exchange() *exchange.Exchange { return &b.exchange }

// CheckSender checks that caller may send e through this ledger, and rewrites its
// addresses in the ledger's canonical form.
func (b *Books) CheckSender(caller Caller, e *envelope.Envelope) error {
	from, err := b.Name(e.From)
	if err != nil {
		return err
	}
	if !caller.ActsFor(from) {
		return ilp.ErrInvalidBody.Errorf("%s may not send messages from %s", caller.Name, from)
	}
	to, err := b.Name(e.To)
	if err != nil {
		return err
	}
	e.From, e.To = b.Address(from), b.Address(to)
	return nil
}
