package route_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/quic"
	"github.com/missive/missive/transport/tcp"
	"github.com/missive/missive/transport/udp"
)

// A stalled transport has a real one's addresses and cost, but opens no socket.
type stalled struct {
	route.Transport
	dial func(ctx context.Context, name string) error
}

func (s stalled) Dial(ctx context.Context, _ ma.Multiaddr, _ route.Receiver) (*message.Context, error) {
	return nil, s.dial(ctx, s.Spec().Name)
}

func TestCheaperTransportsGetAHeadStart(t *testing.T) {
	addrs := []ma.Multiaddr{
		ma.StringCast("/ip4/192.0.2.1/tcp/1"), ma.StringCast("/ip4/192.0.2.1/udp/1/quic-v1"), ma.StringCast("/ip4/192.0.2.1/udp/1"),
	}
	for failing, want := range map[string][]string{
		"":    {"udp 0s", "quic 150ms", "tcp 300ms"},
		"udp": {"udp 0s", "quic 0s", "tcp 150ms"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var (
				mu    sync.Mutex
				tried []string
				start = time.Now()
			)
			dial := func(ctx context.Context, name string) error {
				mu.Lock()
				tried = append(tried, fmt.Sprint(name, " ", time.Since(start)))
				mu.Unlock()
				if name != failing {
					<-ctx.Done()
				}
				return errors.New("no answer")
			}
			r, err := route.New(route.Config{Transports: []route.Transport{
				stalled{tcp.New(tcp.Config{}), dial}, stalled{quic.New(quic.Config{}), dial}, stalled{udp.New(udp.Config{}), dial},
			}})
			must(t, err)
			_, err = r.Dial(t.Context(), addrs, route.Need{Props: message.MergeSplit}, nil)
			if all, ok := errors.AsType[*route.DialError](err); !ok || len(all.Attempts) != len(addrs) || !slices.Equal(tried, want) {
				t.Errorf("tried %q, want %q: %v", tried, want, err)
			}
			must(t, r.Close())
		})
	}
}
