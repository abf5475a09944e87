package webtransport_test

import (
	"context"
	"encoding/binary"
	"errors"
	"go/build"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/webtransport"
)

func TestItUsesOnlyThePublicContract(t *testing.T) {
	const module = "github.com/missive/missive"
	ours := slices.DeleteFunc(must(build.ImportDir(".", 0)).Imports, func(path string) bool { return !strings.HasPrefix(path, module) })
	if want := []string{module + "/message", module + "/route"}; !slices.Equal(ours, want) {
		t.Errorf("it imports %q", ours)
	}
}

func TestNodesSpeakMultiselect(t *testing.T) {
	inLab(t, missivetest.Link{Loss: 0.02, Seed: 1}, func(l *lab) {
		server, client, ctx := l.server(missive.Config{}), l.client(), l.Context()
		for _, size := range []int{0, 100, 1 << 20} {
			check(l, l.echo(client, server.Addr(), size))
		}
		if got, want := must(client.Route(ctx, server.Addr())).String(), "webtransport > multiselect > streams > frame > receipt > credit > pack"; got != want {
			l.Errorf("the route is %q", got)
		}

		client.HandleStream("/copy", func(_ context.Context, s *missive.Stream) error {
			_, err := io.Copy(s, s)
			return err
		})
		s := must(server.OpenStream(ctx, missive.AddrOf(client.ID()), "/copy"))
		defer s.Close()
		must(s.Write([]byte("there and back")))
		check(l, s.CloseWrite())
		if back, err := io.ReadAll(s); string(back) != "there and back" || err != nil {
			l.Errorf("read %q: %v", back, err)
		}

		check(l, server.Kick(client.ID(), "enough"))
		time.Sleep(time.Second)
		if conns := client.Stats().Conns; len(conns) > 0 {
			l.Errorf("still connected: %v", conns)
		}
	})
}

// ages sends states at 60 Hz for ten seconds, and returns how old each was on arrival.
func (l *lab) ages(size int, option missive.Option) (sent int, ages []time.Duration) {
	server, client := l.server(missive.Config{}), l.client()
	var mu sync.Mutex
	server.Handle("/state", func(_ context.Context, m *missive.Message) error {
		mu.Lock()
		defer mu.Unlock()
		ages = append(ages, time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(m.Data())))))
		return nil
	})
	state := make([]byte, size)
	for sent = -120; sent < 600; sent++ {
		if sent == 0 { // the channel is open
			mu.Lock()
			ages = nil
			mu.Unlock()
		}
		binary.BigEndian.PutUint64(state, uint64(time.Now().UnixNano()))
		check(l, client.Send(l.Context(), server.Addr(), "/state", state, option))
		time.Sleep(time.Second / 60)
	}
	check(l, errors.Join(client.Close(), server.Close()))
	return sent, ages
}

func TestUnreliableMessagesTravelInDatagrams(t *testing.T) {
	inLab(t, missivetest.Link{Loss: 0.05, Seed: 2}, func(l *lab) {
		sent, ages := l.ages(100, missive.Unreliable)
		if len(ages) > sent*98/100 || len(ages) < sent*90/100 || slices.Max(ages) > oneWay+5*time.Millisecond {
			l.Errorf("%d of %d arrived, the oldest after %v", len(ages), sent, slices.Max(ages))
		}
	})
}

func TestLatestStaysFreshOnASlowLink(t *testing.T) {
	// It carries half of the states. The library's own queue would hold a second of them.
	inLab(t, missivetest.Link{BitsPerSecond: 256_000, Buffer: 4000}, func(l *lab) {
		_, ages := l.ages(1000, missive.Latest)
		slices.Sort(ages)
		if median := ages[len(ages)/2]; median > 400*time.Millisecond {
			l.Errorf("the median of %d states was %v old", len(ages), median)
		}
	})
}

func TestARestartEndsOldConnectionsAtOnce(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		to, client := l.server(missive.Config{}).Addr(), l.client()
		check(l, l.echo(client, to, 10))
		l.host.Kill()
		l.server(missive.Config{})
		restart := time.Now()
		wantError(l, l.echo(client, to, 100), missive.ErrPeerClosed)
		check(l, l.echo(client, to, 10))
		if took := time.Since(restart); took > time.Second {
			l.Errorf("it took %v", took)
		}
	})
}

func TestAWrongPeerFailsByName(t *testing.T) {
	inLab(t, missivetest.Link{}, func(l *lab) {
		server := l.server(missive.Config{})
		err := l.dial(missive.AddrOf(must(peer.IDFromPrivateKey(keyOf(2))), server.Addr().Multiaddrs()...))
		wantError(l, err, missive.ErrWrongPeer)
		if !strings.Contains(err.Error(), "reached "+server.ID().String()) {
			l.Error(err)
		}
	})
}

func TestUnfitConfigurationsFailByName(t *testing.T) {
	for want, c := range map[string]missive.Config{
		"each needs one of its own":    {Transports: []route.Transport{alone(1, nil)}},
		"a UDP port of its own":        {Listen: []string{listen, "/ip4/0.0.0.0/udp/4002/quic-v1", "0.0.0.0:4002"}},
		"no transport for the address": {Listen: []string{listen}, Transports: []route.Transport{}},
	} {
		inLab(t, missivetest.Link{}, func(l *lab) {
			c.Network = l.host
			if c.Transports == nil {
				c.Transports = []route.Transport{webtransport.New()}
			}
			if _, err := missive.New(c); err == nil || !strings.Contains(err.Error(), want) {
				l.Errorf("got %v, want %q", err, want)
			}
		})
	}
}
