package connector

// The connectors of 2016 price a path from the routes that their peers broadcast, and forget
// a route after 45 s. They send their own every 30 s, so answering each broadcast with the
// connector's routes keeps those known, with no timer and no list of peers.

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/ilqp"
)

const (
	typeBroadcast = "broadcast_routes"
	// announcePause ends the exchange with a peer that answers broadcasts too.
	announcePause = time.Second
)

// An announcedRoute is a rate between two ledgers. Peers refuse one with any other field.
type announcedRoute struct {
	From    string           `json:"source_ledger"`
	To      string           `json:"destination_ledger"`
	Account ilp.Address      `json:"source_account"`
	Window  json.Number      `json:"min_message_window"`
	Points  [][2]json.Number `json:"points"`
}

// isRouteList tells the broadcast of 2016 from the later one, which is a request.
func isRouteList(e envelope.Envelope) bool {
	return e.Type == typeBroadcast && bytes.HasPrefix(e.Data, []byte("["))
}

// announce answers the broadcast e. It takes no route from it.
func (in *inbox) announce(ctx context.Context, e envelope.Envelope) {
	from, err := in.addressee(e)
	if last, _ := in.announced.Get(e.From); err != nil || time.Since(last) < announcePause {
		return
	}
	in.announced.Add(e.From, time.Now())
	routes, _ := envelope.New(e.From, typeBroadcast, in.routesFrom(from)) // its numbers are decimal
	in.send(ctx, routes)
}

// routesFrom lists the connector's other ledgers that a payment on from can reach.
func (c *Connector) routesFrom(from *ledger) []announcedRoute {
	routes := []announcedRoute{}
	for _, to := range c.ledgers {
		h := hop{ledger: to, rate: c.prices[pair{from.info.Currency, to.info.Currency}]}
		if to == from || h.rate == nil || !to.connected.Load() {
			continue
		}
		// Such a peer holds its money for ten seconds only, so it is told the least window.
		route := announcedRoute{From: from.info.Prefix, To: to.info.Prefix, Account: from.Address(), Window: json.Number(ilqp.Seconds(c.minWindow))}
		for _, p := range ilqp.Par().After(h.unitRate(from), 0) {
			// One unit more, since the peer rounds down what it sends.
			route.Points = append(route.Points, [2]json.Number{json.Number(from.amount(p.In + 1)), json.Number(to.amount(p.Out))})
		}
		if len(route.Points) > 0 {
			routes = append(routes, route)
		}
	}
	return routes
}
