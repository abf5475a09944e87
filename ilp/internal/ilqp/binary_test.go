package ilqp

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/money"
)

// The packets here were made by npm's ilp-packet 1.3.0, and the curve by ilp-routing 10.1.0.
const unreachablePacket = "CD1GMDILVW5yZWFjaGFibGUJZXhhbXBsZS5jAQEJZXhhbXBsZS5kEzIwMzAwMTAyMDMwNDA1LjY3OFoCbm8A"

var exchanges = []struct {
	question       Question
	answer         Answer
	request, reply string
}{
	{
		Question{Liquidity, "example.blue.bob", 0, 5 * time.Second},
		Answer{Hold: 6 * time.Second, Curve: Curve{{1, 0}, {5000e9, 4990e9}}, Prefix: "example.blue.", ExpiresAt: time.Date(2030, 1, 2, 3, 4, 5, 678e6, time.UTC)},
		"AhYQZXhhbXBsZS5ibHVlLmJvYgAAE4gA",
		"A0kBAgAAAAABAAAAAAAAAAAAAACMBAAAAFA5J4kEAAAAbC3TDWV4YW1wbGUuYmx1ZS4AABdwEzIwMzAwMTAyMDMwNDA1LjY3OFoA",
	},
	{
		Question{BySource, "example.blue.bob", 1000, 5 * time.Second}, Answer{Amount: 998, Hold: 6 * time.Second},
		"BB4QZXhhbXBsZS5ibHVlLmJvYgAAAAAAAAPoAAATiAA=", "BQ0AAAAAAAAD5gAAF3AA",
	},
	{
		Question{ByDestination, "example.blue.bob", 1000, 5 * time.Second}, Answer{Amount: 1003, Hold: 6 * time.Second},
		"Bh4QZXhhbXBsZS5ibHVlLmJvYgAAAAAAAAPoAAATiAA=", "Bw0AAAAAAAAD6wAAF3AA",
	},
}

func TestPacketsAreThoseOfTheRealClient(t *testing.T) {
	for _, x := range exchanges {
		if got, err := ReadQuestion(x.request); got != x.question || err != nil || got.Packet() != x.request {
			t.Errorf("%s reads as %+v, %v, and is written as %s", x.request, got, err, got.Packet())
		}
		if got, err := x.question.ReadAnswer(x.reply); !reflect.DeepEqual(got, x.answer) || err != nil || x.question.AnswerPacket(got) != x.reply {
			t.Errorf("%s reads as %+v, %v", x.reply, got, err)
		}
		if _, err := x.question.ReadAnswer(unreachablePacket); !errors.Is(err, ilp.ErrNoRoute) || !strings.Contains(err.Error(), `"Unreachable": "no"`) {
			t.Errorf("an error packet reads as %v", err)
		}
		if IsReply(x.request) || !IsReply(x.reply) || !IsReply(unreachablePacket) {
			t.Errorf("%+v: requests and replies are confused", x)
		}
	}
}

func TestARefusalCarriesItsCode(t *testing.T) {
	request := envelope.Envelope{ID: "1", From: "example.red.alice", To: "example.red.connie"}
	var packet string
	json.Unmarshal(Refuse(request, ilp.ErrUnacceptableExpiry.Errorf("too %s", strings.Repeat("long", 99))).Extra[PacketField], &packet)
	if _, err := (Question{}).ReadAnswer(packet); !errors.Is(err, ilp.ErrUnacceptableExpiry) || !strings.Contains(err.Error(), `"example.red.connie" answered "R02"`) {
		t.Errorf("it reads as %v", err)
	}
}

func TestBadAnswersAreRefused(t *testing.T) {
	liquidity, bySource := exchanges[0].question, exchanges[1].question
	huge := "\x08" + strings.Repeat("\xff", 8)
	for _, c := range []struct {
		fault    string
		question Question
		packet   string
	}{
		{"another's type", bySource, exchanges[2].reply},
		{"no amount", bySource, bySource.AnswerPacket(Answer{Hold: time.Minute})},
		{"too short a hold", bySource, bySource.AnswerPacket(Answer{Amount: 1, Hold: time.Second})},
		{"a falling curve", liquidity, liquidity.AnswerPacket(Answer{Hold: time.Minute, Curve: Curve{{0, 2}, {1, 1}}})},
		{"2^64 points", liquidity, sealPacket(Liquidity+1, []byte(huge))},
		{"2^64 forwarders", liquidity, sealPacket(errorPacket, []byte("F02\x00\x00"+huge))},
		{"a length of 2^64", liquidity, base64.StdEncoding.EncodeToString([]byte("\x03\x88" + huge[1:]))},
	} {
		if _, err := c.question.ReadAnswer(c.packet); !errors.Is(err, ilp.ErrInvalidBody) {
			t.Errorf("%s: %v", c.fault, err)
		}
	}
}

func FuzzPackets(f *testing.F) {
	for _, x := range exchanges {
		for _, packet := range []string{x.request, x.reply, unreachablePacket} {
			raw, _ := DecodeBase64(packet)
			f.Add(raw)
			f.Add(raw[:len(raw)/2])
		}
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		packet := base64.StdEncoding.EncodeToString(raw)
		if q, err := ReadQuestion(packet); err == nil {
			if again, err := ReadQuestion(q.Packet()); again != q || err != nil || IsReply(packet) {
				t.Fatalf("%+v became %+v, %v", q, again, err)
			}
		}
		for _, x := range exchanges {
			a, err := x.question.ReadAnswer(packet)
			if len(a.Curve)*16 > len(raw) {
				t.Fatalf("%d points came of %d bytes", len(a.Curve), len(raw))
			}
			if err != nil || len(raw) > 60_000 {
				continue
			}
			if again, err := x.question.ReadAnswer(x.question.AnswerPacket(a)); !reflect.DeepEqual(again, a) || err != nil {
				t.Fatalf("%+v became %+v, %v", a, again, err)
			}
			if joined := a.Curve.After(big.NewRat(3, 7), 1); !joined.rises() {
				t.Fatalf("%v became %v", a.Curve, joined)
			}
		}
	})
}

// at is what c promises for an amount.
func (c Curve) at(in uint64) uint64 {
	cut := c.upTo(in)
	if len(cut) == 0 {
		return 0
	}
	return cut[len(cut)-1].Out
}

func TestAJoinedCurvePromisesNoMoreThanArrives(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	amount := func() uint64 { return random.Uint64() >> random.IntN(64) }
	for range 3000 {
		rest := Curve{{amount() / 4, 0}}
		for range 2 {
			last := rest[len(rest)-1]
			rest = append(rest, Point{last.In + amount()/4, last.Out + amount()/4})
		}
		rate := big.NewRat(int64(amount()/2|1), int64(amount()/2|1))
		joined := rest.After(rate, 1)
		for range 5 {
			in, forwarded := min(amount(), money.MaxUnits), uint64(math.MaxUint64)
			if exact := scaled(in, rate, false); exact.IsUint64() {
				forwarded = exact.Uint64()
			}
			if joined.at(in) > rest.at(forwarded) || !joined.rises() || len(joined) > 0 && joined[len(joined)-1].In > money.MaxUnits {
				t.Fatalf("%v after %v is %v, which promises %d for %d", rest, rate, joined, joined.at(in), in)
			}
		}
	}
	if got := Par().After(big.NewRat(2, 1), 0).at(1e6); got < 2e6-1 {
		t.Errorf("a million at the rate 2 gives %d", got)
	}
}
