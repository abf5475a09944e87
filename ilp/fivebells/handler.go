// Package fivebells serves a ledger through the Five Bells HTTP and WebSocket API,
// for clients such as ilp-plugin-bells. They share accounts, transfers, events and
// messages with the ledger's native clients.
package fivebells

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/books"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/ledger"
)

// Config says how clients reach a ledger. The zero value suits one without a proxy.
type Config struct {
	// URL is the public address that names accounts and transfers. If empty, it is
	// taken from each request.
	URL string
	// Missive is the ledger's native address, published in the metadata if set.
	Missive missive.Addr
}

// Errors that only this API has.
const (
	errBadURI           ilp.Code = "InvalidUriParameterError"
	errNoTransfer       ilp.Code = "TransferNotFoundError"
	errNoFulfillment    ilp.Code = "MissingFulfillmentError"
	errRolledBack       ilp.Code = "AlreadyRolledBackError"
	errMethodNotAllowed ilp.Code = "MethodNotAllowedError"
)

// statuses lists the codes whose status is not 422.
var statuses = map[ilp.Code]int{
	ilp.ErrInvalidBody:     http.StatusBadRequest,
	ilp.ErrConflict:        http.StatusBadRequest,
	errBadURI:              http.StatusBadRequest,
	ilp.ErrUnauthorized:    http.StatusUnauthorized,
	ilp.ErrForbidden:       http.StatusForbidden,
	ilp.ErrNotFound:        http.StatusNotFound,
	errNoTransfer:          http.StatusNotFound,
	errNoFulfillment:       http.StatusNotFound,
	errMethodNotAllowed:    http.StatusMethodNotAllowed,
	ilp.ErrTooLarge:        http.StatusRequestEntityTooLarge,
	ilp.ErrTooManyRequests: http.StatusTooManyRequests,
	ilp.ErrUnavailable:     http.StatusServiceUnavailable,
}

// routes are by path, then by method.
var routes = map[string]map[string]func(*call) error{
	"/{$}":                         {http.MethodGet: (*call).metadata},
	"/health":                      {http.MethodGet: private((*call).health)},
	"/auth_token":                  {http.MethodGet: private((*call).token)},
	"/accounts":                    {http.MethodGet: private((*call).listAccounts)},
	"/accounts/{name}":             {http.MethodGet: (*call).getAccount, http.MethodPut: private((*call).putAccount)},
	"/accounts/{name}/transfers":   {http.MethodGet: private((*call).listTransfers)},
	"/transfers/{id}":              {http.MethodGet: private((*call).getTransfer), http.MethodPut: private((*call).putTransfer)},
	"/transfers/{id}/fulfillment":  {http.MethodGet: private((*call).getFulfillment), http.MethodPut: private((*call).putFulfillment)},
	"/transfers/{id}/fulfillment2": {http.MethodGet: private((*call).getFulfillment), http.MethodPut: private((*call).putFulfillment)},
	"/transfers/{id}/rejection":    {http.MethodPut: private((*call).putRejection)},
	"/messages":                    {http.MethodPost: private((*call).postMessage)},
	"/websocket":                   {http.MethodGet: private((*call).websocket)},
	"/":                            nil,
}

// webURL has nothing behind its path, since paths are appended to it.
var webURL = regexp.MustCompile(`^https?://[^?#\s]+$`)

// Handler returns the API of l. Passwords cross it in the clear, so beyond loopback
// serve it over TLS. Closing the ledger closes the WebSockets.
func Handler(l *ledger.Ledger, config Config) (http.Handler, error) {
	config.URL = strings.TrimRight(config.URL, "/")
	if scheme, rest, ok := strings.Cut(config.URL, "://"); ok {
		config.URL = strings.ToLower(scheme) + "://" + rest
	}
	if u, err := url.Parse(config.URL); config.URL != "" && (err != nil || u.Host == "" || !webURL.MatchString(config.URL)) {
		return nil, fmt.Errorf("the public URL %q must look like https://ledger.example", config.URL)
	}
	mux := http.NewServeMux()
	for path, methods := range routes {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			c := &call{books: books.Of(l), native: config.Missive, w: w, r: r, base: cmp.Or(config.URL, origin(r))}
			w.Header().Set("X-Content-Type-Options", "nosniff")
			switch serve := methods[strings.Replace(r.Method, http.MethodHead, http.MethodGet, 1)]; {
			case methods == nil:
				c.fail(ilp.ErrNotFound.Errorf("there is nothing at %.100q", r.URL.Path))
			case serve == nil:
				c.fail(errMethodNotAllowed.Errorf("%.20s does not apply to %s", r.Method, path))
			default:
				c.fail(serve(c))
			}
		})
	}
	return mux, nil
}

func origin(r *http.Request) string {
	if r.TLS != nil {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// A call is one request being served.
type call struct {
	books  *books.Books
	native missive.Addr
	w      http.ResponseWriter
	r      *http.Request
	base   string
	caller books.Caller
	// upgraded means that the call has become a WebSocket.
	upgraded bool
}

var errLargeBody = ilp.ErrTooLarge.Errorf("a body has at most %d bytes", jsonx.MaxBody)

func (c *call) body() ([]byte, error) {
	if c.r.ContentLength > jsonx.MaxBody {
		return nil, errLargeBody
	}
	data, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, jsonx.MaxBody))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, errLargeBody
	}
	if err != nil {
		return nil, ilp.ErrInvalidBody.Errorf("the body was cut short: %v", err)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), nil // as editors on Windows begin a file
}

// read decodes the body. Unknown fields are refused: a misspelt condition must not
// turn into a transfer without one.
func read[T any](c *call) (value T, err error) {
	data, err := c.body()
	if err != nil {
		return value, err
	}
	err = jsonx.UnmarshalStrict(data, &value)
	return value, err
}

func reply[T any](c *call, status int, value T) error {
	data, err := jsonx.Marshal(value)
	if err == nil {
		c.write(status, "application/json; charset=utf-8", data)
	}
	return err
}

func (c *call) write(status int, contentType string, data []byte) {
	c.w.Header().Set("Content-Type", contentType)
	c.w.WriteHeader(status)
	_, _ = c.w.Write(data) // a client that has left needs no answer
}

func (c *call) fail(err error) {
	if err != nil {
		refusal := jsonx.Refusal(err)
		_ = reply(c, cmp.Or(statuses[refusal.Code], http.StatusUnprocessableEntity), refusal) // two strings always encode
	}
}

func createdIf(fresh bool) int {
	if fresh {
		return http.StatusCreated
	}
	return http.StatusOK
}

func (c *call) checkLedger(claimed string) error {
	if claimed != "" && claimed != c.base {
		return ilp.ErrInvalidBody.Errorf("this ledger is %s, not %.100q", c.base, claimed)
	}
	return nil
}
