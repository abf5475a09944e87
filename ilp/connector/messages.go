package connector

// A request comes as a call, and its carrier replies. But the requests of Five Bells clients
// may have any method, or only a packet, and those come as notifications that the ledger
// has marked. The connector replies to them with a message of its own.

import (
	"context"
	"encoding/json"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/ilqp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

const (
	maxReplying   = 64   // marked requests at once; more wait
	maxRemembered = 1024 // refused requests, and peers that were sent routes
)

// An inbox handles the messages of one carrier.
type inbox struct {
	*Connector
	carrier   client.Carrier
	replying  chan struct{}
	refused   *lru.Cache[conversation, struct{}]
	announced *lru.Cache[ilp.Address, time.Time]
}

type conversation struct {
	peer ilp.Address
	id   string
}

// handler returns what listens on carrier.
func (c *Connector) handler(carrier client.Carrier) client.Handler {
	in := &inbox{Connector: c, carrier: carrier, replying: make(chan struct{}, maxReplying)}
	in.refused, _ = lru.New[conversation, struct{}](maxRemembered) // fails only for a size below one
	in.announced, _ = lru.New[ilp.Address, time.Time](maxRemembered)
	return in.receive
}

func (in *inbox) receive(ctx context.Context, e envelope.Envelope) (json.RawMessage, error) {
	switch {
	case e.Type == ilp.TypeQuoteRequest:
		return in.answerJSON(ctx, e)
	case e.Type == ilqp.TypeBinaryRequest:
		question, err := readQuestion(e)
		if err != nil {
			return nil, err
		}
		return in.answerBinary(ctx, e, question)
	case e.IsRequest():
		return nil, ilp.ErrInvalidBody.Errorf("a connector answers %s and %s, not %q", ilp.TypeQuoteRequest, ilqp.TypeBinaryRequest, e.Type)
	case isRouteList(e):
		in.announce(ctx, e)
	case e.Extra[ilqp.AwaitsReplyField] != nil:
		in.startReply(e)
	}
	return nil, nil
}

// startReply lets the next notification in while this one waits for another connector.
func (in *inbox) startReply(e envelope.Envelope) {
	select {
	case in.replying <- struct{}{}:
	case <-in.lifetime.Done():
		return
	}
	go func() { // until the carrier's calls time out, or the connector stops
		defer func() { <-in.replying }()
		in.reply(in.lifetime, e)
	}()
}

func (in *inbox) reply(ctx context.Context, e envelope.Envelope) {
	question, err := readQuestion(e)
	if err != nil {
		// This may be the peer's answer to a refusal, under the same id. Two programs that
		// answer whatever they get must not go on for ever.
		if again, _ := in.refused.ContainsOrAdd(conversation{e.From, e.ID}, struct{}{}); !again {
			in.send(ctx, ilqp.Refuse(e, err))
		}
		return
	}
	data, err := in.answerBinary(ctx, e, question)
	if err != nil {
		in.send(ctx, ilqp.Refuse(e, err))
		return
	}
	in.send(ctx, envelope.Envelope{ID: e.ID, To: e.From, Type: ilqp.TypeUntyped, Data: data})
}

func readQuestion(e envelope.Envelope) (ilqp.Question, error) {
	var carried ilqp.Carried
	if jsonx.Unmarshal(e.Data, &carried) != nil || carried.Packet == "" {
		return ilqp.Question{}, ilp.ErrInvalidBody.Errorf("a connector answers %s, or an ILQP packet in ilp, not this %q", ilp.TypeQuoteRequest, e.Type)
	}
	return ilqp.ReadQuestion(carried.Packet)
}

func (in *inbox) send(ctx context.Context, e envelope.Envelope) {
	if err := in.carrier.Send(ctx, e); err != nil {
		in.log.Debug("a message was not delivered", "type", e.Type, "to", e.To, "error", err)
	}
}
