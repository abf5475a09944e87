package session

import (
	"fmt"

	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Limits of an offer.
const (
	// MaxOffer is the most that one offer's payloads and protocol names may come to.
	MaxOffer = 1024
	// MaxAlternatives is how many an offer may have.
	MaxAlternatives = 7
)

// An Offer asks for a stream. See missive.Offer.
type Offer struct {
	Protocol     string
	Payload      []byte
	Alternatives []Offer
	OneWay       bool
}

// Check says why the offer cannot be made.
func (o Offer) Check() error {
	if len(o.Alternatives) > MaxAlternatives {
		return fmt.Errorf("%w: %d alternatives, and the most is %d", route.ErrLimit, len(o.Alternatives), MaxAlternatives)
	}
	size := 0
	for i, each := range append([]Offer{o}, o.Alternatives...) {
		if err := wire.CheckProtocol(each.Protocol); err != nil {
			return err
		}
		if i > 0 && len(each.Alternatives) > 0 {
			return fmt.Errorf("alternative %s has alternatives of its own, which is not allowed", each.Protocol)
		}
		size += len(each.Protocol) + len(each.Payload)
	}
	if size > MaxOffer {
		return &message.TooLargeError{Size: size, Limit: MaxOffer}
	}
	return nil
}
