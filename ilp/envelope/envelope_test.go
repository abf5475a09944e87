package envelope_test

import (
	"encoding/base64"
	"errors"
	"strings"
	"testing"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
)

// The same envelope in both forms. These bytes never change.
const (
	head         = `{"id":"7","to":"g.b","from":"g.a","type":"x"`
	goldenJSON   = head + `,"data":{"n":12345678901234567890,"s":"<&>"},"ttl":[1]}`
	goldenBinary = "\x0a\x017\x12\x03g.b\x1a\x03g.a\x22\x01x\x2a\x24" + `{"n":12345678901234567890,"s":"<&>"}` + "\x32\x0a\x0a\x03ttl\x12\x03[1]"
)

func toBinary(t *testing.T, text string) string {
	t.Helper()
	var e envelope.Envelope
	err := e.UnmarshalJSON([]byte(text))
	out, marshalErr := e.MarshalBinary()
	if err := errors.Join(err, marshalErr); err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func toJSON(t *testing.T, binary string) string {
	t.Helper()
	var e envelope.Envelope
	err := e.UnmarshalBinary([]byte(binary))
	out, marshalErr := e.MarshalJSON()
	if err := errors.Join(err, marshalErr); err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func TestUnknownTypesAndFieldsSurviveBothForms(t *testing.T) {
	if got := toBinary(t, goldenJSON); got != goldenBinary {
		t.Errorf("got %q", got)
	}
	if got := toJSON(t, goldenBinary); got != goldenJSON {
		t.Errorf("got %s", got)
	}
	future := goldenBinary + "\x78\x05" // field 15
	if got := toBinary(t, toJSON(t, future)); got != future {
		t.Errorf("got %q", got)
	}
}

func TestFromCannotBeSmuggled(t *testing.T) {
	var e envelope.Envelope
	if err := e.UnmarshalJSON([]byte(head + `,"From":"g.admin"}`)); err != nil || e.From != "g.a" {
		t.Fatal(e.From, err)
	}
	if err := e.UnmarshalJSON([]byte(head + `,"binary_fields":"` + base64.StdEncoding.EncodeToString([]byte("\x1a\x07g.admin")) + `"}`)); err == nil {
		_, err = e.MarshalBinary()
		if !errors.Is(err, ilp.ErrInvalidBody) {
			t.Fatalf("a second from was encoded: %v", err)
		}
	}
}

func TestMalformedEnvelopes(t *testing.T) {
	for text, want := range map[string]ilp.Code{
		``: ilp.ErrInvalidBody, `[]`: ilp.ErrInvalidBody, `null`: ilp.ErrInvalidBody, head: ilp.ErrInvalidBody,
		`{"id":7,"to":"g.b","from":"g.a","type":"x"}`:                     ilp.ErrInvalidBody,
		`{"id":"7","to":"bob","from":"g.a","type":"x"}`:                   ilp.ErrInvalidBody,
		`{"id":"7","to":"g.b","from":"g.a","type":""}`:                    ilp.ErrInvalidBody,
		head + `,"data":"` + "\xff" + `"}`:                                ilp.ErrInvalidBody,
		head + `,"data":"` + strings.Repeat("x", envelope.MaxSize) + `"}`: ilp.ErrTooLarge,
	} {
		if err := new(envelope.Envelope).UnmarshalJSON([]byte(text)); !errors.Is(err, want) {
			t.Errorf("%.80s: got %v, want %v", text, err, want)
		}
	}
}

func TestRepliesMatchTheirRequest(t *testing.T) {
	request := envelope.Envelope{ID: "7", From: "g.a", To: "g.b", Type: "x_request"}
	refusal := request.Refuse(ilp.ErrNoRoute.Errorf("no"))
	if !refusal.Answers(request) || !errors.Is(refusal.Err(), ilp.ErrNoRoute) {
		t.Errorf("%+v", refusal)
	}
	if hidden := request.Refuse(errors.New("private")); strings.Contains(string(hidden.Data), "private") {
		t.Error("a private error left")
	}
	otherID, otherSender := request.Reply(nil), request.Reply(nil)
	otherID.ID, otherSender.From = "8", "g.c"
	if otherID.Answers(request) || otherSender.Answers(request) {
		t.Error("a stray reply matches")
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(goldenJSON))
	f.Add([]byte(goldenBinary))
	f.Fuzz(func(t *testing.T, data []byte) {
		var e, again envelope.Envelope
		if e.UnmarshalJSON(data) != nil && e.UnmarshalBinary(data) != nil {
			return
		}
		if text, err := e.MarshalJSON(); err == nil {
			if err := again.UnmarshalJSON(text); err != nil || again.From != e.From || again.ID != e.ID || len(again.Extra) != len(e.Extra) {
				t.Fatalf("%+v became %+v: %v", e, again, err)
			}
		}
	})
}
