package fivebells

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/books"
)

// A spelling is one way to write a SHA-256 preimage condition and its fulfillment.
type spelling struct {
	before, after string // around the hash
	tag           string // before the fulfillment's base64
	header        []byte // before the secret, inside the base64
}

var (
	spelling2017 = spelling{before: "ni:///sha-256;", after: "?fpt=preimage-sha-256&cost=32", header: []byte{0xa0, 0x22, 0x80, 0x20}}
	spelling2016 = spelling{before: "cc:0:3:", after: ":32", tag: "cf:0:"}
)

func spellingOf(a books.Annex) spelling {
	if a.Spelling2016 {
		return spelling2016
	}
	return spelling2017
}

func (s spelling) condition(c ilp.Condition) string { return s.before + c.String() + s.after }

func (s spelling) fulfillment(f ilp.Fulfillment) string {
	return s.tag + base64.RawURLEncoding.EncodeToString(slices.Concat(s.header, f[:]))
}

func readCondition(text string) (c ilp.Condition, old bool, err error) {
	s := spelling2017
	old = strings.HasPrefix(text, spelling2016.before)
	if old {
		s = spelling2016
	}
	hash, begins := strings.CutPrefix(text, s.before)
	hash, ends := strings.CutSuffix(hash, s.after)
	if !begins || !ends {
		return c, old, ilp.ErrInvalidBody.Errorf("the only supported condition is %sHASH%s", s.before, s.after)
	}
	err = c.UnmarshalText([]byte(hash))
	return c, old, err
}

func readFulfillment(text string) (f ilp.Fulfillment, err error) {
	s := spelling2017
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, spelling2016.tag) {
		s = spelling2016
	}
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(text, s.tag))
	secret, ok := bytes.CutPrefix(raw, s.header)
	if err != nil || !ok || len(secret) != len(f) {
		return f, ilp.ErrInvalidBody.Errorf("the only supported fulfillment is a 32-byte preimage, such as %s", s.fulfillment(f))
	}
	return ilp.Fulfillment(secret), nil
}
