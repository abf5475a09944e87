package libp2p

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/multiformats/go-multistream"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

const goldenHeader = "\x13/multistream/1.0.0\n"

// A script is a peer that has said everything already.
type script struct {
	*strings.Reader
	heard bytes.Buffer
}

func says(text string) *script { return &script{Reader: strings.NewReader(text)} }

func (s *script) Write(b []byte) (int, error) { return s.heard.Write(b) }
func (s *script) Close() error                { return nil }

func TestGoldenBytes(t *testing.T) {
	if got := string(appendFrame(opening("/echo"), []byte("hi"))); got != goldenHeader+"\x06/echo\n\x02hi" {
		t.Errorf("a request is %q", got)
	}
	dialer := says(goldenHeader + "\x04/v2\n\x04/v1\npayload")
	chosen, err := choose(dialer, func(name string) bool { return name == "/v1" })
	if chosen != "/v1" || err != nil || dialer.heard.String() != goldenHeader+"\x03na\n\x04/v1\n" || dialer.Len() != len("payload") {
		t.Errorf("chose %q with %q, left %d bytes, error %v", chosen, &dialer.heard, dialer.Len(), err)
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
		if _, err := hearChoice(says(answer), []string{"/echo"}); !errors.Is(err, want) {
			t.Errorf("%q: %v", answer, err)
		}
	}
	if _, err := choose(says(goldenHeader+strings.Repeat("\x02x\n", 1000)), func(string) bool { return false }); !errors.Is(err, route.ErrLimit) {
		t.Errorf("endless proposals: %v", err)
	}
}

func FuzzMultistream(f *testing.F) {
	f.Add(goldenHeader + "\x03na\n\x04/v1\nrest")
	f.Add(goldenHeader + "\xff\xff\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, input string) {
		_, err := choose(says(input), func(name string) bool { return name == "/v1" })
		_, other := hearChoice(says(input), []string{"/v1", "/v1"})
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
		var g guard
		for piece := range slices.Chunk(payload, int(size)+1) {
			safe := g.safe(piece)
			g.wrote(piece[:safe])
			if safe < len(piece) {
				break
			}
		}
		dialer := says(string(opening("/refused")) + string(payload[:g.sent]))
		listener := multistream.NewMultistreamMuxer[string]()
		listener.AddHandlerWithFunc("any", func(name string) bool { return name != "/refused" }, nil)
		if name, _, err := listener.Negotiate(dialer); err == nil {
			t.Fatalf("%q selected %q", payload[:g.sent], name)
		}
	})
}

func TestGuardPassesOrdinaryMessages(t *testing.T) {
	for _, data := range []string{"", "hello", "two\nlines", strings.Repeat("\n", longestLine+1)} {
		if frames := appendFrame(appendFrame(nil, []byte(data)), []byte("/next\n")); new(guard).safe(frames) != len(frames) {
			t.Errorf("%.20q was held back", data)
		}
	}
}

func FuzzFrame(f *testing.F) {
	f.Add([]byte("\x02hi and more"))
	f.Add([]byte("\x80\x80\x80\x08"))
	f.Add(appendFrame(nil, make([]byte, smallFrame+1)))
	f.Fuzz(func(t *testing.T, input []byte) {
		r := bytes.NewReader(input)
		reply, err := readReply(r, 1<<20)
		switch read := input[:len(input)-r.Len()]; {
		case err == nil && !bytes.HasSuffix(read, reply):
			t.Fatalf("read %q as %q", read, reply)
		case err != nil && (!errors.Is(err, route.ErrMalformed) || errors.Is(err, io.EOF)):
			t.Fatal(err)
		}
	})
}
