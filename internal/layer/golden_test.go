package layer_test

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/missive/missive/congestion"
	"github.com/missive/missive/internal/layer/channel/credit"
	"github.com/missive/missive/internal/layer/channel/order"
	"github.com/missive/missive/internal/layer/channel/pack"
	"github.com/missive/missive/internal/layer/channel/repeat"
	"github.com/missive/missive/internal/layer/channel/retransmit"
	"github.com/missive/missive/internal/layer/conn/frame"
	"github.com/missive/missive/internal/layer/conn/path"
	"github.com/missive/missive/internal/layer/conn/receipt"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const lossless = message.Reliable | message.Ordered

var paths = &path.Layer{Congestion: congestion.New, Timeout: 20 * time.Second}

func on(carrier message.Props, mtu int, need message.Props, layers ...route.Layer) stack {
	return stack{route.Spec{Provides: carrier, MTU: mtu}, need, layers}
}

// A transcript has a step on each line: "send TEXT" from above, "in HEX" from below, or
// "wait MS". After "=>" comes all that follows from it: "got TEXT" above, "out HEX"
// below, or "end CAUSE". A dot in those matches any character.
var golden = map[string]struct {
	stack
	transcript string
}{
	"frame": {on(netconn.Props, 0, 0, frame.Layer{}), `
		send hi           => out 02 6869
		in 02 68
		in 69 00 8100 21  => got hi, got , got !
		in 818004         => end malformed`},
	"receipt": {on(lossless, 0, 0, receipt.Layer{Timeout: 20 * time.Second}), `
		send hi           => out 02 6869
		in 03 01
		in 01 6869        => got hi
		in 02 6869        => got hi
		wait 5            => out 03 01
		in 04             => out 03 01
		in 63 00
		wait 5000         => out 04
		in 03 02          => end malformed`},
	"repeat": {on(0, 0, 0, repeat.Layer{}), `
		send a            => out 00000000 61
		send b            => out 00000001 62
		wait 2            => out 00000000 61, out 00000001 62
		in 00000001 62    => got b
		in 00000001 62
		in 00000000 61    => got a
		in 000000         => end malformed`},
	"retransmit": {on(message.Acknowledged, 0, 0, retransmit.Layer{}), `
		send a               => out 00000000 00 61
		send b               => out 00000001 00 62
		in 00000001 00 62    => got b
		in 00000001 00 62
		in 00000000 02 01 69
		in 00000000 02 00 68 => got hi
		in 00004001 00 63    => got c
		in 00004002 00 64    => end malformed`},
	"order": {on(message.Reliable, 0, 0, order.Layer{}), `
		send a            => out 00000000 61
		send b            => out 00000001 62
		in 00000001 62
		in 00000000 61    => got a, got b
		in 00             => end malformed`},
	"lossy order": {on(0, 0, 0, order.Layer{}), `
		in 00000001 62    => got b
		in 00000000 61`},
	"credit": {on(0, 0, 0, credit.Layer{}), `
		send hi             => out 00 00000002 6869
		send hi             => out 00 00000004 6869
		in 00 00000002 6869 => got hi
		in 01 00020000
		in 02 00010000      => out 01 00......
		in 63 00000000
		in 00               => end malformed`},
	"pack": {on(message.Acknowledged|lossless, 24, lossless, &pack.Layer{}), `
		send hi                     => out 03 6869
		send aaaaaabbbbbbccccccdddd => out 00 00 16 00 06 616161616161, out 00 00 16 06 06 626262626262, out 00 00 16 0c 06 636363636363, out 00 00 16 12 04 64646464
		in 02 61 01 03 6869         => got a, got , got hi
		in 00 07 03 02 01 63 02 21  => got !
		in 00 07 03 00 02 6162      => got abc
		in 00 08 02 00 01 61
		in 00 08 02 01 01
		in 00 09 02 00 01 61
		in 00 09 02 00 01 61        => end malformed`},
	"lossy pack": {on(message.Acknowledged, 24, 0, &pack.Layer{}), `
		in 00 00 02 01 01 69
		in 00 00 02 00 01 68        => got hi
		in 00 01 808008 00 01 68    => end malformed`},
	"path": {on(0, 1200, 0, paths), `
		send hi                                   => out 00000000 01 0002 6869
		in 00000000 01 0001 61 01 0001 62 00 ffff => got a, got b, out 00000001 03 0004 12020801 02 0003 00 01 01
		in 00000001 02 0003 00 02 02
		in 00000004 05 0000                       => out 00000002 02 0005 00 05 01 02 02
		in 00000005 63 0001 00 03 0002 0a00
		wait 5                                    => out 00000003 02 0006 8827 06 02 02 02
		in 00000006 04 0000                       => end the peer closed`},
	"channel on a path": {on(0, 1200, lossless, paths, retransmit.Layer{}, order.Layer{}, credit.Layer{}, &pack.Layer{}), `
		send hi => out 00000000 01 0011 00000000 00 00000000 00 00000003 03 6869
		in 00000000 01 0011 00000000 00 00000000 00 00000003 03 6869 02 0003 00 01 01 => got hi, out 00000001 03 0004 12020801 02 0003 00 01 01
		in 00000001 03 0004 12020801 02 0003 00 02 01
		in 00000002 02 0003 00 09 01 => end malformed, out 00000002 02 0003 00 02 02 04 0000, out 00000003 02 0003 00 02 02 04 0000`},
}

type step struct {
	verb, text string
	follows    []string
}

func steps(transcript string) (all []step) {
	for line := range strings.Lines(strings.TrimSpace(transcript)) {
		action, follows, _ := strings.Cut(line, "=>")
		verb, text, _ := strings.Cut(strings.TrimSpace(action), " ")
		all = append(all, step{verb, text, strings.FieldsFunc(follows, func(r rune) bool { return r == ',' })})
	}
	return all
}

func squeeze(text string) string { return strings.Join(strings.Fields(text), "") }

func unhex(text string) []byte {
	data, err := hex.DecodeString(squeeze(text))
	if err != nil {
		panic(err)
	}
	return data
}

func TestGoldenBytes(t *testing.T) {
	for name, g := range golden {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := g.listen(t)
				for _, s := range steps(g.transcript) {
					switch s.verb {
					case "send":
						r.send(s.text)
					case "in":
						r.feed(unhex(s.text))
					default:
						d, err := time.ParseDuration(s.text + "ms")
						must(t, err)
						time.Sleep(d)
					}
					got := r.events()
					matches := len(got) == len(s.follows)
					for i := 0; matches && i < len(got); i++ {
						want := squeeze(s.follows[i])
						if strings.HasPrefix(want, "end") {
							want += ".*"
						}
						matches = regexp.MustCompile("^" + want + "$").MatchString(squeeze(got[i]))
					}
					if !matches {
						t.Fatalf("%s %s: got %q, want %q", s.verb, s.text, got, s.follows)
					}
				}
			})
		})
	}
}

func (r *rig) events() (events []string) {
	for _, data := range r.got.take() {
		events = append(events, fmt.Sprintf("got %s", data))
	}
	if len(r.ended) > 0 {
		events = append(events, fmt.Sprint("end ", <-r.ended))
	}
	for _, data := range r.sent.take() {
		events = append(events, fmt.Sprintf("out %x", data))
	}
	return events
}

// fuzzGolden fuzzes a stack, starting from its transcript.
func fuzzGolden(f *testing.F, name string) {
	var seed []byte
	for _, s := range steps(golden[name].transcript) {
		switch s.verb {
		case "send":
			seed = append(seed, actSend)
		case "in":
			seed = append(seed, program(string(unhex(s.text)))...)
		default:
			seed = append(seed, actWait)
		}
	}
	golden[name].fuzz(f, seed, program(""))
}

func FuzzFrame(f *testing.F)      { fuzzGolden(f, "frame") }
func FuzzReceipt(f *testing.F)    { fuzzGolden(f, "receipt") }
func FuzzRepeat(f *testing.F)     { fuzzGolden(f, "repeat") }
func FuzzRetransmit(f *testing.F) { fuzzGolden(f, "retransmit") }
func FuzzOrder(f *testing.F)      { fuzzGolden(f, "order") }
func FuzzCredit(f *testing.F)     { fuzzGolden(f, "credit") }
func FuzzPack(f *testing.F)       { fuzzGolden(f, "pack") }
func FuzzLossyPack(f *testing.F)  { fuzzGolden(f, "lossy pack") }
func FuzzPath(f *testing.F)       { fuzzGolden(f, "path") }
func FuzzChannel(f *testing.F)    { fuzzGolden(f, "channel on a path") }
