package share

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"google.golang.org/protobuf/proto"
	"lukechampine.com/blake3"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/ticket"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/share/internal/wire"
)

func framed(messages ...proto.Message) []byte {
	var b bytes.Buffer
	for _, m := range messages {
		ok(delimited.Write(&b, m))
	}
	return b.Bytes()
}

// listed returns a sharer's first words, up to the hashes.
func listed(entries ...proto.Message) []byte {
	return append(framed(&wire.Status{}, &wire.Header{Entries: uint64(len(entries))}), framed(entries...)...)
}

func file(depth uint32, name string, size uint64) *wire.Entry {
	return &wire.Entry{Depth: depth, Name: []byte(name), Size: size}
}

func folder(depth uint32, name string) *wire.Entry {
	return &wire.Entry{Kind: wire.Entry_FOLDER, Depth: depth, Name: []byte(name)}
}

func link(depth uint32, name, target string) *wire.Entry {
	return &wire.Entry{Kind: wire.Entry_LINK, Depth: depth, Name: []byte(name), Target: []byte(target)}
}

func nested(depth int, name string) (entries []proto.Message) {
	for i := range depth {
		entries = append(entries, folder(uint32(i), name))
	}
	return entries
}

// getFrom fetches from a sharer that play acts. It must fail with clean text, and leave nothing.
func getFrom(t *testing.T, play func(*missive.Node, *missive.Stream) error) (took time.Duration, err error) {
	synctest.Test(t, func(t *testing.T) {
		sharer, getter := missivetest.Pair(t, missivetest.Link{})
		secret := make([]byte, ticket.SecretSize)
		sharer.HandleStream(protocolFor(secret), func(_ context.Context, s *missive.Stream) error { return play(sharer, s) })
		text := must(ticket.Ticket{Peer: sharer.ID(), Addrs: sharer.Addr().Multiaddrs(), Secret: secret}.Format())
		home, began := tree{"dir/": ""}.write(t.TempDir()), time.Now()
		_, err = Get(t.Context(), getter, text, filepath.Join(home, "dir"), Options{Overwrite: true})
		took = time.Since(began)
		wantNames(t, home, "dir")
		if err == nil || strings.ContainsFunc(err.Error(), func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("got %q", err)
		}
	})
	return took, err
}

// says sends a script, and then listens until the getter leaves.
func says(script ...[]byte) func(*missive.Node, *missive.Stream) error {
	return func(_ *missive.Node, s *missive.Stream) error {
		s.Write(slices.Concat(script...))
		io.Copy(io.Discard, s)
		return nil
	}
}

func TestAHostileListingIsRefusedAtOnce(t *testing.T) {
	top := folder(0, "top")
	for i, c := range []struct {
		cause  string
		script []byte
	}{
		{"another folder", listed(folder(0, ".."), file(1, "x", 0))},
		{"another folder", listed(folder(0, "."))},
		{"another folder", listed(folder(0, ".\u200c."))},
		{"is empty", listed(file(0, "", 0))},
		{"slash", listed(file(0, "../x", 0))},
		{"slash", listed(file(0, "/x", 0))},
		{"backslash", listed(file(0, `..\x`, 0))},
		{"control code", listed(file(0, "a\x00b", 0))},
		{"control code", listed(file(0, "\x1b[2J", 0))},
		{"control code", listed(file(0, "\u009b2J", 0))},
		{"control code", listed(file(0, "a\nmissive: fine", 0))},
		{"not UTF-8", listed(file(0, "\xc0\xaf", 0))},
		{"unfinished download", listed(file(0, ".MISSIVE-0.Part", 0))},
		{"limit of 255 bytes", listed(file(0, strings.Repeat("x", 256), 0))},
		{"limit of 4096 bytes", listed(nested(17, strings.Repeat("x", 255))...)},
		{"limit of 128 folders", listed(nested(130, "x")...)},
		{"twice", listed(top, link(1, "x", "."), folder(1, "x"))},
		{`collides with "README"`, listed(top, file(1, "README", 0), folder(1, "sub"), file(2, "y", 0), file(1, "Readme", 0))},
		{"collides", listed(file(0, "caf\u00e9", 0), file(0, "CAFE\u0301", 0))},
		{"collides", listed(folder(0, ".git"), folder(0, ".g\u200cit"))},
		{"in no folder", listed(top, link(1, "link", "."), file(2, "x", 0))},
		{"in no folder", listed(file(math.MaxUint32, "x", 0))},
		{"lead out", listed(link(0, "x", "y"))},
		{"lead out", listed(top, link(1, "x", "/etc"))},
		{"lead out", listed(top, link(1, "x", ".."))},
		{"lead out", listed(top, folder(1, "a"), link(2, "up", ".."), link(2, "x", "up/.."))},
		{"target, the name has a control", listed(top, link(1, "x", "\x1b"))},
		{"does not know", listed(&wire.Entry{Kind: 9, Name: []byte("x")})},
		{"is no file", listed(&wire.Entry{Kind: wire.Entry_FOLDER, Name: []byte("x"), Size: 1})},
		{"limit of 32 TiB", listed(file(0, "x", math.MaxUint64))},
		{"limit of 32 TiB", listed(file(0, "x", 20<<40), file(0, "y", 20<<40))},
		{"limit of 10000000", framed(&wire.Status{}, &wire.Header{Entries: math.MaxUint64})},
		{"malformed", binary.AppendUvarint(framed(&wire.Status{}, &wire.Header{Entries: 1}), 1<<30)},
		{"malformed", binary.AppendUvarint(nil, 1<<30)},
		{`the sharer says: "\x1b[2J\nfine"`, framed(&wire.Status{Code: 77, Text: "\x1b[2J\nfine"})},
	} {
		t.Run(fmt.Sprint(i, " ", c.cause), func(t *testing.T) {
			took, err := getFrom(t, says(c.script))
			wantError(t, err, nil, c.cause)
			if took > time.Second {
				t.Errorf("it took %v", took)
			}
		})
	}
}

func TestAHostileSharer(t *testing.T) {
	hash := blake3.Sum256([]byte("good"))
	honest := slices.Concat(listed(file(0, "file", 4)), hash[:], framed(&wire.Status{}))
	for name, c := range map[string]struct {
		play  func(*missive.Node, *missive.Stream) error
		is    error
		cause string
	}{
		"sends other bytes":         {says(honest, []byte("\x00evil")), ErrChanged, "does not match its hash"},
		"falls silent":              {says(honest, []byte("\x00go")), os.ErrDeadlineExceeded, "lost the sharer"},
		"claims more than any disk": {says(listed(file(0, "file", 32<<40))), syscall.ENOSPC, "too full for 32 TiB"},
		"ends in a piece": {func(_ *missive.Node, s *missive.Stream) error {
			s.Write(append(honest, "\x00go"...))
			s.CloseWrite()
			return says()(nil, s)
		}, ErrInterrupted, "the sharer stopped"},
		"fails with control codes": {func(*missive.Node, *missive.Stream) error { return fmt.Errorf("\x1b[2J\nx") }, nil, ""},
		"kicks with control codes": {func(node *missive.Node, s *missive.Stream) error {
			go node.Kick(s.Peer(), "\x1b[2J\nx")
			return says()(nil, s)
		}, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := getFrom(t, c.play)
			wantError(t, err, c.is, c.cause)
		})
	}
}

func TestAStrangerLearnsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, tree{"secret-name": "1"})
		secret := must(ticket.Parse(s.ticket)).Secret
		wrong := slices.Clone(secret)
		wrong[len(wrong)-1] ^= 1
		refusal := framed(&wire.Status{Code: wire.Status_FAILED, Text: errSecret.Error()})
		for _, c := range []struct{ hello, answer []byte }{
			{framed(&wire.Hello{Secret: wrong}), refusal},
			{framed(&wire.Hello{Secret: secret[:4]}), refusal},
			{framed(&wire.Hello{}), refusal},
			{binary.AppendUvarint(nil, 1<<30), nil},
			{nil, nil},
		} {
			stream := must(s.getter.OpenStream(t.Context(), s.sharer.Addr(), protocolFor(secret)))
			stream.Write(c.hello)
			if got, _ := io.ReadAll(stream); !bytes.Equal(got, c.answer) {
				t.Errorf("%q was answered with %q", c.hello, got)
			}
			stream.Close()
		}
		s.complete(Options{}, 1)
	})
}

// The bytes are those of the first version, which later ones must go on speaking.
func TestGoldenBytes(t *testing.T) {
	s := newScene(t, tree{"d/f": "hi"})
	for _, name := range []string{"d", "d/f"} {
		ok(os.Chtimes(filepath.Join(s.from, name), time.Time{}, time.Unix(1, 0)))
	}
	s.reshare()
	secret := must(ticket.Parse(s.ticket)).Secret
	stream := must(s.getter.OpenStream(t.Context(), s.sharer.Addr(), protocolFor(secret)))
	defer stream.Close()
	stream.Write(slices.Concat([]byte{14, 0x0a, 12}, secret, []byte{0, 1, 0}))
	hash := blake3.Sum256([]byte("hi"))
	want := "00" + "020802" + "0b08011a01642880a8d6b907" + "0d10011a016620022880a8d6b907" + fmt.Sprintf("%x", hash) + "00" + "006869"
	if got := fmt.Sprintf("%x", must(io.ReadAll(stream))); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if got := protocolFor(make([]byte, ticket.SecretSize)); got != "/missive/share/1/482294033f2c5a3f" {
		t.Errorf("the protocol is %s", got)
	}
}

// The getter reads no more, and its goodbye never comes.
func TestAGettersReasonEndsABlockedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, tree{"file": noise(1, 8*piece)})
		secret := must(ticket.Parse(s.ticket)).Secret
		stream := must(s.getter.OpenStream(t.Context(), s.sharer.Addr(), protocolFor(secret)))
		defer stream.Close()
		must(stream.Write(slices.Concat(framed(&wire.Hello{Secret: secret}, &wire.Status{}), []byte{0xff})))
		time.Sleep(time.Second)
		must(stream.Write(framed(&wire.Status{Code: wire.Status_FAILED, Text: "the disk is full"})))
		select {
		case transfer := <-s.ended:
			wantError(t, transfer.Err, nil, "the getter says: the disk is full")
		case <-time.After(time.Second):
			t.Error("the sharer has not noticed")
		}
	})
}
