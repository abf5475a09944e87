package multistream

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	reference "github.com/multiformats/go-multistream"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/route"
)

const goldenHeader = "\x13/multistream/1.0.0\n"

// A script is a peer that has sent everything already.
type script struct {
	*strings.Reader
	received bytes.Buffer
}

func sends(text string) *script { return &script{Reader: strings.NewReader(text)} }

func (s *script) Write(b []byte) (int, error) { return s.received.Write(b) }
func (s *script) Close() error                { return nil }

func TestGoldenBytes(t *testing.T) {
	if got := string(prefix.Append(Opening("/echo"), []byte("hi"))); got != goldenHeader+"\x06/echo\n\x02hi" {
		t.Errorf("a request is %q", got)
	}
	dialer := sends(goldenHeader + "\x04/v2\n\x04/v1\npayload")
	var chosen string
	err := Choose(dialer, func(name string) bool {
		chosen = name
		return name == "/v1"
	})
	if chosen != "/v1" || err != nil || dialer.received.String() != goldenHeader+"\x03na\n\x04/v1\n" || dialer.Len() != len("payload") {
		t.Errorf("chose %q with %q, left %d bytes, error %v", chosen, &dialer.received, dialer.Len(), err)
	}
}

func TestBadAnswers(t *testing.T) {
	for answer, want := range map[string]error{
		goldenHeader + "\x03na\n":     fault.ErrUnsupported,
		goldenHeader + "\x07/other\n": route.ErrMalformed,
		goldenHeader + "\x00":         route.ErrMalformed,
		goldenHeader + "\x81\x08":     route.ErrMalformed,
		goldenHeader:                  fault.ErrReset,
		"\x06/echo\n":                 route.ErrMalformed,
	} {
		if _, err := AwaitChoice(sends(answer), "/echo"); !errors.Is(err, want) {
			t.Errorf("%q: %v", answer, err)
		}
	}
	if err := Choose(sends(goldenHeader+strings.Repeat("\x02x\n", 1000)), func(string) bool { return false }); !errors.Is(err, route.ErrLimit) {
		t.Errorf("endless proposals: %v", err)
	}
}

func TestDialerTriesEachProtocol(t *testing.T) {
	listener := sends(goldenHeader + "\x03na\n\x03na\n\x04/v1\npayload")
	chosen, err := AwaitChoice(listener, "/v3", "/v2", "/v1", "/v0")
	if chosen != 2 || err != nil || listener.received.String() != "\x04/v2\n\x04/v1\n" || listener.Len() != len("payload") {
		t.Errorf("chose %d with %q, left %d bytes, error %v", chosen, &listener.received, listener.Len(), err)
	}
}

func TestLastProposalIsAnswered(t *testing.T) {
	for refused, want := range map[int]error{maxStreamProposals - 1: nil, maxStreamProposals: route.ErrLimit} {
		dialer := sends(goldenHeader + strings.Repeat("\x02x\n", refused) + "\x04/v1\n")
		err := Choose(dialer, func(name string) bool { return name == "/v1" })
		if answered := strings.Count(dialer.received.String(), "\x03na\n"); !errors.Is(err, want) || answered != refused {
			t.Errorf("%d refusals of %d, then %v", answered, refused, err)
		}
	}
}

// A departed is a peer that has sent everything and no longer reads.
type departed struct{ io.Reader }

func (departed) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestOnlyTheListenerIgnoresAFailedWrite(t *testing.T) {
	if err := Choose(departed{bytes.NewReader(Opening("/v1"))}, func(string) bool { return true }); err != nil {
		t.Errorf("the listener: %v", err)
	}
	if _, err := AwaitChoice(departed{sends(goldenHeader + "\x03na\n\x04/v1\n")}, "/v2", "/v1"); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("the dialer: %v", err)
	}
}

func FuzzMultistream(f *testing.F) {
	f.Add(goldenHeader + "\x03na\n\x04/v1\nrest")
	f.Add(goldenHeader + "\xff\xff\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, input string) {
		err := Choose(sends(input), func(name string) bool { return name == "/v1" })
		_, other := AwaitChoice(sends(input), "/v1", "/v1")
		if (err == nil || other == nil) && !strings.Contains(input, "/v1\n") {
			t.Fatal("agreed on a protocol that was never named")
		}
	})
}

// Whatever a guard lets through, however it is cut, libp2p's own listener finds no proposal in it.
func FuzzGuard(f *testing.F) {
	f.Add([]byte("\x08/launch\n"), uint8(0))
	f.Add([]byte("\x02x\n\x08/launch\n"), uint8(200))
	f.Add([]byte("\x88\x00/launch\n"), uint8(2))
	f.Add([]byte("\x02hi\x08/launch\n"), uint8(3))
	f.Fuzz(func(t *testing.T, payload []byte, size uint8) {
		var g Guard
		for piece := range slices.Chunk(payload, int(size)+1) {
			safe := g.Safe(piece)
			g.Wrote(piece[:safe])
			if safe < len(piece) {
				break
			}
		}
		dialer := sends(string(Opening("/refused")) + string(payload[:g.written]))
		listener := reference.NewMultistreamMuxer[string]()
		listener.AddHandlerWithFunc("any", func(name string) bool { return name != "/refused" }, nil)
		if name, _, err := listener.Negotiate(dialer); err == nil {
			t.Fatalf("%q selected %q", payload[:g.written], name)
		}
	})
}

func TestGuardPassesOrdinaryMessages(t *testing.T) {
	for _, data := range []string{"", "hello", "two\nlines", strings.Repeat("\n", longestLine+1)} {
		if frames := prefix.Append(prefix.Append(nil, []byte(data)), []byte("/next\n")); new(Guard).Safe(frames) != len(frames) {
			t.Errorf("%.20q was held back", data)
		}
	}
}
