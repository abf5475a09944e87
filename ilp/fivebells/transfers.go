package fivebells

import (
	"encoding/base64"
	"errors"
	"mime"
	"net/http"
	"strings"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/books"
	"github.com/missive/missive/ilp/internal/ilqp"
)

const textPlain = "text/plain; charset=utf-8"

type fulfillment struct {
	Fulfillment string `json:"condition_fulfillment"`
	Data        string `json:"fulfillment_data,omitempty"`
}

func (c *call) pathID() (string, error) {
	id := c.r.PathValue("id")
	if _, err := books.ParseID(id); err != nil {
		return "", errBadURI.Errorf("the transfer id %.64q is not a UUID", id)
	}
	return id, nil
}

func (c *call) transfer() (books.Transfer, error) {
	id, err := c.pathID()
	if err != nil {
		return books.Transfer{}, err
	}
	return c.books.Transfer(c.r.Context(), c.caller, id)
}

func (c *call) getTransfer() error {
	t, err := c.transfer()
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, c.showTransfer(t))
}

func (c *call) putTransfer() error {
	id, err := c.pathID()
	if err != nil {
		return err
	}
	in, err := read[transfer](c)
	if err != nil {
		return err
	}
	t, err := c.readTransfer(id, in)
	if err != nil {
		return err
	}
	t, fresh, err := c.books.Prepare(c.r.Context(), c.caller, t)
	if err != nil {
		return err
	}
	return reply(c, createdIf(fresh), c.showTransfer(t))
}

func (c *call) getFulfillment() error {
	switch t, err := c.transfer(); {
	case errors.Is(err, ilp.ErrNotFound):
		return errNoTransfer.Errorf("there is no such transfer")
	case err != nil:
		return err
	case t.Condition == ilp.Condition{}:
		return ilp.ErrNotConditional.Errorf("the transfer has no condition")
	case t.State == ilp.Prepared:
		return errNoFulfillment.Errorf("the transfer has not been fulfilled yet")
	case t.Fulfillment == nil:
		return errRolledBack.Errorf("the transfer was %s", t.State)
	default:
		return c.replyFulfillment(http.StatusOK, t)
	}
}

func (c *call) putFulfillment() error {
	id, err := c.pathID()
	if err != nil {
		return err
	}
	var in fulfillment
	if c.fulfillmentIsJSON() {
		in, err = read[fulfillment](c)
	} else {
		var text []byte
		text, err = c.body()
		in.Fulfillment = string(text)
	}
	if err != nil {
		return err
	}
	secret, err := readFulfillment(in.Fulfillment)
	if err != nil {
		return err
	}
	data, err := ilqp.DecodeBase64(in.Data)
	if err != nil {
		return ilp.ErrInvalidBody.Errorf("fulfillment_data is not base64")
	}
	t, fresh, err := c.books.Fulfill(c.r.Context(), c.caller, id, secret, data)
	if err != nil {
		return err
	}
	return c.replyFulfillment(createdIf(fresh), t)
}

func (c *call) fulfillmentIsJSON() bool { return strings.HasSuffix(c.r.Pattern, "fulfillment2") }

func (c *call) replyFulfillment(status int, t books.Transfer) error {
	shown := showFulfillment(t)
	if c.fulfillmentIsJSON() {
		return reply(c, status, shown)
	}
	c.write(status, textPlain, []byte(shown.Fulfillment))
	return nil
}

func showFulfillment(t books.Transfer) fulfillment {
	return fulfillment{spellingOf(t.ReadAnnex()).fulfillment(*t.Fulfillment), base64.StdEncoding.EncodeToString(t.FulfillmentData)}
}

func (c *call) putRejection() error {
	id, err := c.pathID()
	if err != nil {
		return err
	}
	mediaType, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")) // the 2016 client gives none
	isJSON := mediaType == "application/json"
	reason, err := c.readRejection(isJSON)
	if err != nil {
		return err
	}
	t, fresh, err := c.books.Reject(c.r.Context(), c.caller, id, reason)
	if err != nil {
		return err
	}
	if isJSON {
		return reply(c, createdIf(fresh), structured(*t.Rejection))
	}
	c.write(createdIf(fresh), textPlain, []byte(t.Rejection.Message))
	return nil
}

func (c *call) readRejection(isJSON bool) (reason ilp.Rejection, err error) {
	if !isJSON {
		text, err := c.body()
		return ilp.Rejection{
			Code: "F99", Name: "Application Error", Message: string(text),
			TriggeredBy: c.books.Address(c.caller.Name), AdditionalInfo: []byte(plainText),
		}, err
	}
	return read[ilp.Rejection](c)
}
