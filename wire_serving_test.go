package missive_test

// Feature 64, by the script.

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/pb"
)

func servingRequest(streams ...*pb.StreamHeader) *pb.ConnectionRequest {
	request := multigramRequest(streams...)
	request.Features = new(uint32(64))
	return request
}

func TestWireTimedRecords(t *testing.T) {
	onWire(t, "deadlines", func(p *pair) {
		p.bob.Handle(proto, timeLeft)
		header := messagesOn(byName(proto))
		header.Timeout = new(uint64(60_000_000))
		s := p.scriptDials()
		s.exchange(servingRequest(header))
		s.record(firstLasting, "\x01\x00")
		s.wantRecord(firstLasting, "\x02\x00"+(time.Minute-rtt).String())
		s.record(firstLasting, "\x07\x00\xc0\x84\x3d\x01\x01")
		s.wantRecord(firstLasting, "\x02\x011s")
		for number, absurd := range map[byte]uint64{2: math.MaxUint64, 3: math.MaxInt64, 4: math.MaxInt64 / 1000} {
			s.record(firstLasting, "\x07"+string(uv(absurd, absurd))+string([]byte{1, number}))
			s.wantRecord(firstLasting, string([]byte{2, number})+"none")
		}
	})
	for _, record := range []string{"\x07", "\x07\x00\x00", "\x07\x00\x00\x07\x00\x00\x00", "\x07\x00\x00\x05\x00"} {
		unnoticed(t, "malformed", func(s *script) {
			s.exchange(servingRequest(messagesOn(byName("/echo"))))
			s.record(firstLasting, record)
			s.wantEnd(2 * rtt)
		})
	}
}

func TestWireCodes(t *testing.T) {
	for want, request := range map[string]*pb.ConnectionRequest{
		"\x06\x00\x00\x00\x01\x94code 404": servingRequest(messagesOn(byName(proto))),
		"\x03\x00code 404":                 multigramRequest(messagesOn(byName(proto))),
	} {
		onWire(t, "", func(p *pair) {
			p.bob.Handle(proto, func(context.Context, *missive.Message) error { return errNotFound })
			s := p.scriptDials()
			s.exchange(request)
			s.record(firstLasting, "\x01\x00")
			s.wantRecord(firstLasting, want)
		})
	}
}

func TestWireBadTokens(t *testing.T) {
	for _, token := range []string{"a\x1b[2Jb", "\xff", strings.Repeat("x", 4097)} {
		unnoticed(t, "", func(s *script) {
			request := servingRequest()
			request.Token = []byte(token)
			if response := s.exchange(request); response.GetStatus() != pb.ConnectionResponse_ERR_INVALID_REQUEST {
				s.Errorf("got %v", response)
			}
		}, func(_, bob *missive.Config) {
			bob.Gate = func(v missive.Visitor) error {
				if v.Token != "" {
					t.Errorf("the gate was given %.20q", v.Token)
				}
				return nil
			}
		})
	}
}

func TestWireLastWords(t *testing.T) {
	onWire(t, "shutdown", func(p *pair) {
		s := p.scriptDials()
		s.exchange(servingRequest())
		go p.bob.Close()
		s.wantHex(s.awaitControl(), "1a04 1001 1801")
	})
	onWire(t, "kick", func(p *pair) {
		s := p.scriptDials()
		s.exchange(servingRequest())
		must(p, p.bob.Kick(p.bob.Peers()[0], "bye"))
		s.wantHex(s.awaitControl(), "3205 0a03627965")
	})
	onWire(t, "an oversized reason", func(p *pair) {
		seen, s := follow(p.ctx, p.bob), p.scriptDials()
		s.exchange(servingRequest())
		s.open(firstLasting, &pb.StreamHeader{Protocol: byStatic(4), Kind: pb.StreamHeader_CONTROL.Enum()})
		s.record(firstLasting, "\x00"+string(encoded(&pb.Control{Kind: &pb.Control_Kick{Kick: &pb.Kick{Reason: new(strings.Repeat("\n", 9000))}}})))
		s.wantEnd(2 * rtt)
		err := seen.want(p, "joined left")
		if kick, ok := errors.AsType[*missive.KickError](err); !ok || len(kick.Reason) != 256 || strings.Contains(err.Error(), "\n") {
			p.Errorf("got %.100q", err)
		}
	})
}
