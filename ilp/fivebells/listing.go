package fivebells

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/missive/missive/ilp"
)

type transferPage struct {
	Transfers []transfer `json:"transfers"`
	Next      string     `json:"next,omitempty"`
}

func (c *call) listTransfers() error {
	query, err := readQuery(c.r.URL.RawQuery)
	if err != nil {
		return err
	}
	query.After = strings.TrimPrefix(query.After, c.base+"/transfers/") // a page shows ids as URLs
	query.Account, err = c.pathName()
	if err != nil {
		return err
	}
	transfers, next, err := c.books.Transfers(c.r.Context(), c.caller, query)
	if err != nil {
		return err
	}
	page := transferPage{Transfers: make([]transfer, len(transfers)), Next: next}
	for i, t := range transfers {
		page.Transfers[i] = c.showTransfer(t)
	}
	return reply(c, http.StatusOK, page)
}

// readQuery refuses what it does not know: a misspelt filter must not list everything.
func readQuery(raw string) (query ilp.TransferQuery, err error) {
	// No value has a space, and a time's offset is often typed with its plus unescaped.
	parameters, err := url.ParseQuery(strings.ReplaceAll(raw, "+", "%2B"))
	if err != nil {
		return query, errBadURI.Errorf("the query is malformed: %.100s", err)
	}
	for name, values := range parameters {
		if len(values) > 1 {
			return query, errBadURI.Errorf("the parameter %.64q is given twice", name)
		}
		if err := setParameter(&query, name, values[0]); err != nil {
			return query, err
		}
	}
	return query, nil
}

func setParameter(query *ilp.TransferQuery, name, value string) (err error) {
	switch name {
	case "state":
		query.State = ilp.State(value)
	case "direction":
		query.Direction = ilp.Direction(value)
	case "since":
		query.Since, err = readTime(name, value)
	case "until":
		query.Until, err = readTime(name, value)
	case "after":
		query.After = value
	case "limit":
		query.Limit, err = strconv.Atoi(value)
		if err != nil {
			return ilp.ErrInvalidBody.Errorf("the limit %.64q is not a whole number", value)
		}
	case "token": // the login
	default:
		return errBadURI.Errorf("the parameter %.64q is not state, direction, since, until, limit or after", name)
	}
	return err
}
