package fivebells

import (
	"net/http"
	"strings"

	"github.com/missive/missive/ilp/internal/money"
)

var symbols = map[string]string{"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥"}

type metadata struct {
	Prefix     string            `json:"ilp_prefix"`
	Currency   string            `json:"currency_code"`
	Symbol     string            `json:"currency_symbol"`
	Precision  int               `json:"precision"`
	Scale      int               `json:"scale"`
	Connectors []account         `json:"connectors"`
	URLs       map[string]string `json:"urls"`
	Missive    string            `json:"missive,omitempty"`
}

func (c *call) metadata() error {
	info := c.books.Info()
	m := metadata{
		Prefix: info.Prefix, Currency: info.Currency, Symbol: info.Currency, Precision: money.Precision, Scale: info.Scale,
		Connectors: []account{},
		URLs: map[string]string{
			"health":                c.base + "/health",
			"auth_token":            c.base + "/auth_token",
			"accounts":              c.base + "/accounts",
			"account":               c.base + "/accounts/:name",
			"transfer":              c.base + "/transfers/:id",
			"transfer_fulfillment":  c.base + "/transfers/:id/fulfillment",
			"transfer_fulfillment2": c.base + "/transfers/:id/fulfillment2",
			"transfer_rejection":    c.base + "/transfers/:id/rejection",
			"message":               c.base + "/messages",
			"websocket":             "ws" + strings.TrimPrefix(c.base, "http") + "/websocket",
		},
	}
	if symbol, ok := symbols[info.Currency]; ok {
		m.Symbol = symbol
	}
	for _, connector := range info.Connectors {
		m.Connectors = append(m.Connectors, account{ID: c.accountURL(connector), Name: nameOf(connector)})
	}
	if c.native.ID() != "" {
		m.Missive = c.native.String()
	}
	return reply(c, http.StatusOK, m)
}

func (c *call) health() error {
	if _, err := c.books.Cursor(c.r.Context()); err != nil {
		return err
	}
	return reply(c, http.StatusOK, map[string]string{"status": "OK"})
}
