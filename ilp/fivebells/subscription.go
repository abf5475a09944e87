package fivebells

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/books"
	"github.com/missive/missive/ilp/internal/exchange"
	"github.com/missive/missive/ilp/internal/jsonx"
)

const (
	transferCreate = "transfer.create"
	transferUpdate = "transfer.update"
	messageSend    = "message.send"

	retryPause = 250 * time.Millisecond
)

type subscribeParams struct {
	EventType string   `json:"eventType"`
	Accounts  []string `json:"accounts"`
	// MessageFormat "envelope" asks for messages as plain envelopes.
	MessageFormat string `json:"messageFormat"`
}

type notification[Resource any] struct {
	Event    string   `json:"event"`
	Resource Resource `json:"resource"`
	Related  *related `json:"related_resources,omitempty"`
}

type related struct {
	Fulfillment string `json:"execution_condition_fulfillment"`
	Data        string `json:"fulfillment_data,omitempty"`
}

// A subscription is what a socket listens to, and the goroutines that feed it.
type subscription struct {
	*socket
	subscribeParams
	addresses map[ilp.Address]bool
	boxes     []*exchange.Mailbox
	cursor    int64
	stop      context.CancelFunc
	feeders   sync.WaitGroup
}

// subscribe replaces the socket's subscription, and returns the number of accounts.
func (s *socket) subscribe(params json.RawMessage, everybody bool) (int, *rpcFault) {
	sub := &subscription{socket: s, addresses: map[ilp.Address]bool{}}
	if failure := sub.read(params, everybody); failure != nil {
		return 0, failure
	}
	ctx, stop := context.WithCancel(s.lifetime)
	sub.stop = stop
	if err := sub.open(ctx); err != nil {
		sub.end()
		return 0, fault(rpcInternal, jsonx.Refusal(err).Message)
	}
	old := s.subscription
	old.end()
	if old != nil && old.wantsTransfers() {
		sub.cursor = old.cursor // nothing falls between the two
	}
	s.subscription = sub
	for _, box := range sub.boxes {
		sub.feeders.Go(func() { box.Drain(ctx, sub.sendMessage) })
	}
	if sub.wantsTransfers() {
		sub.feeders.Go(func() { sub.sendTransfers(ctx) })
	}
	return len(sub.addresses), nil
}

func (sub *subscription) read(params json.RawMessage, everybody bool) *rpcFault {
	if json.Unmarshal(params, &sub.subscribeParams) != nil || !everybody && sub.Accounts == nil {
		return fault(rpcBadParams, "params must give eventType and a list of accounts")
	}
	if sub.MessageFormat != "" && sub.MessageFormat != "envelope" {
		return fault(rpcBadParams, `the only messageFormat is "envelope"`)
	}
	sub.EventType = cmp.Or(sub.EventType, "*")
	if !sub.wants(transferCreate) && !sub.wants(transferUpdate) && !sub.wants(messageSend) {
		return fault(rpcBadParams, "the events are transfer.create, transfer.update and message.send")
	}
	if everybody {
		if !sub.caller.Admin {
			return fault(rpcNotAllowed, "only the admin subscribes to all accounts")
		}
		sub.addresses[exchange.Everybody] = true
		return nil
	}
	for _, account := range sub.Accounts {
		name, ok := strings.CutPrefix(account, sub.base+"/accounts/")
		if !ok {
			return fault(rpcBadURL, "an account's URL begins with "+sub.base+"/accounts/")
		}
		name, err := books.CheckName(name)
		if err != nil {
			return fault(rpcBadName, jsonx.Refusal(err).Message)
		}
		if !sub.caller.ActsFor(name) {
			return fault(rpcNotAllowed, "only the admin subscribes to the accounts of others")
		}
		sub.addresses[sub.books.Address(name)] = true
	}
	return nil
}

func (sub *subscription) open(ctx context.Context) (err error) {
	if sub.wants(messageSend) {
		for address := range sub.addresses {
			box, err := sub.books.Exchange().Open(address, false)
			if err != nil {
				return err
			}
			sub.boxes = append(sub.boxes, box)
		}
	}
	sub.cursor, err = sub.books.Cursor(ctx)
	return err
}

// end stops the subscription, if there is one, and waits for its goroutines.
func (sub *subscription) end() {
	if sub == nil {
		return
	}
	for _, box := range sub.boxes {
		sub.books.Exchange().Close(box)
	}
	sub.stop()
	sub.feeders.Wait()
}

func (sub *subscription) wants(event string) bool {
	family, wild := strings.CutSuffix(sub.EventType, "*")
	return event == sub.EventType || wild && strings.HasPrefix(event, family)
}

func (sub *subscription) wantsTransfers() bool {
	return len(sub.addresses) > 0 && (sub.wants(transferCreate) || sub.wants(transferUpdate))
}

func (sub *subscription) sendTransfers(ctx context.Context) {
	account := sub.caller.Name
	if sub.caller.Admin {
		account = "" // all, filtered below
	}
	for ctx.Err() == nil {
		events, next, err := sub.books.Events(ctx, sub.caller, account, sub.cursor, time.Minute)
		if err != nil { // the database is away; the events will keep
			sub.pause(retryPause)
		}
		for _, event := range events {
			if t := event.Transfer; sub.addresses[t.From] || sub.addresses[t.To] || sub.addresses[exchange.Everybody] {
				sub.sendTransfer(t)
			}
		}
		sub.cursor = next
	}
}

func (sub *subscription) sendTransfer(t books.Transfer) {
	n := notification[transfer]{Event: transferUpdate, Resource: sub.showTransfer(t)}
	if t.State == ilp.Prepared {
		n.Event = transferCreate
	}
	if t.Fulfillment != nil {
		n.Related = new(related(showFulfillment(t)))
	}
	if sub.wants(n.Event) {
		notify(sub.socket, n)
	}
}

func (sub *subscription) sendMessage(letter exchange.Letter) {
	n := notification[json.Marshaler]{Event: messageSend, Resource: letter.Envelope}
	if sub.MessageFormat == "" {
		n.Resource = sub.showMessage(letter)
	}
	notify(sub.socket, n)
}

func notify[Resource any](s *socket, n notification[Resource]) {
	write(s, struct {
		frame
		Params notification[Resource] `json:"params"`
	}{frame{Version: rpcVersion, Method: "notify"}, n})
}
