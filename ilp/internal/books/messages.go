package books

import (
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/exchange"
)

// Exchange carries the messages between the ledger's clients. Vouch for each first.
func (b *Books) Exchange() *exchange.Exchange { return &b.exchange }

// Vouch checks that caller may send e through this ledger, and spells its addresses
// as the ledger does.
func (b *Books) Vouch(caller Caller, e *envelope.Envelope) error {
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
