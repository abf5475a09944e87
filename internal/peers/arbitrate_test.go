package peers

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/internal/session"
)

func TestArbitration(t *testing.T) {
	const lower, higher peer.ID = "a", "z" // than self
	const none, old, fresh = -1, 0, 1
	in, out := session.Identity{}, session.Identity{Outbound: true}
	for name, c := range map[string]struct {
		peer               peer.ID
		old, fresh         session.Identity
		preferred, retired int
	}{
		"the peer dials again":               {higher, in, in, fresh, none},
		"both dial, and ours was first":      {higher, out, in, old, none},
		"both dial, and ours was second":     {higher, in, out, fresh, none},
		"both dial, and a lower's first":     {lower, in, out, old, fresh},
		"both dial, and a lower's second":    {lower, out, in, fresh, old},
		"a relayed one follows a direct one": {higher, in, session.Identity{Remote: relayed, Outbound: true}, old, none},
		"the peer has restarted": {
			higher, session.Identity{Outbound: true, Instance: 1}, session.Identity{Remote: relayed, Instance: 3}, fresh, none,
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f *fixture) {
				c.old.Peer, c.fresh.Peer = c.peer, c.peer
				sessions := []*fakeSession{f.open(c.old), f.open(c.fresh)}
				s, err := f.table.ConnectAt(f.Context(), peer.AddrInfo{ID: c.peer})
				if err != nil || s != sessions[c.preferred] {
					f.Errorf("the other session is preferred (%v)", err)
				}
				for i, s := range sessions {
					if s.retired.Load() != (i == c.retired) || s.probed.Load() != (i == old) {
						f.Errorf("session %d: retired %v, probed %v", i, s.retired.Load(), s.probed.Load())
					}
				}
			})
		})
	}
}

func TestARelayedSessionRetiresOnceThePeerHasTheDirectOne(t *testing.T) {
	for _, directFails := range []bool{false, true} {
		run(t, func(f *fixture) {
			viaRelay := f.open(session.Identity{Remote: relayed})
			awaiting := f.call(func(ctx context.Context) error {
				_, err := f.table.AwaitDirect(ctx, other)
				return err
			}).wantBlocked()
			s := f.open(session.Identity{})
			awaiting.want(nil)
			if f.table.Direct(other) != s || viaRelay.retired.Load() {
				f.Fatal("the direct session is not ready, or the relayed one has retired before the ping")
			}
			var pong error
			if directFails {
				s.Shutdown(f.Context())
				pong = errBroken
			}
			f.pong <- pong
			synctest.Wait()
			if viaRelay.retired.Load() == directFails {
				f.Errorf("the ping got %v, and retired is %v", pong, viaRelay.retired.Load())
			}
		})
	}
}

func TestOnlyAPeerThatWeDialledThroughARelayBypassesAdmit(t *testing.T) {
	run(t, func(f *fixture) {
		f.table.config.Admit = func(peer.ID) error { return errRefused }
		f.open(session.Identity{Peer: "dialled", Remote: relayed, Outbound: true})
		f.open(session.Identity{Peer: "accepted", Remote: relayed})
		f.open(session.Identity{Peer: "direct", Outbound: true})
		for id, want := range map[peer.ID]error{"dialled": nil, "accepted": errRefused, "direct": errRefused, "unknown": errRefused} {
			if err := f.table.Admit(id); !errors.Is(err, want) {
				f.Errorf("%s: got %v", string(id), err)
			}
		}
	})
}
