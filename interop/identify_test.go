package interop_test

import (
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify/pb"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/hostbridge"
)

func TestAPartialPushKeepsTheRest(t *testing.T) {
	simulate(t, onTCP, setup{options: []libp2p.Option{libp2p.ProtocolVersion("family/2")}}, func(w *world) {
		want := must(w.node.Identify(w.ctx, w.to))
		if want.ProtocolVersion != "family/2" || want.SignedRecord == nil || len(want.ListenAddrs) == 0 {
			w.Fatalf("the answer is %+v", want)
		}
		events := w.node.Events(w.ctx)
		s := must(w.stock.NewStream(w.ctx, w.node.ID(), identify.IDPush))
		must(s.Write(frame(must(proto.Marshal(&pb.Identify{Protocols: []string{"/only"}, PublicKey: []byte("?"), SignedPeerRecord: []byte("?")})))))
		check(w, s.Close())
		want.Protocols = []string{"/only"}
		awaitInfo(w, events, w.stock.ID(), func(info *missive.PeerInfo) bool {
			if slices.Equal(info.Protocols, want.Protocols) && !reflect.DeepEqual(*info, want) {
				w.Errorf("got %+v, want %+v", *info, want)
			}
			return slices.Equal(info.Protocols, want.Protocols)
		})
		if drops := w.node.Stats().Drops; drops["malformed"] != 2 {
			w.Errorf("drops: %v", drops)
		}
	})
}

func TestNewVersionsArePushed(t *testing.T) {
	simulate(t, onTCP, setup{}, func(w *world) {
		w.dialNode()
		for _, c := range [][4]string{{"app/1", "", "app/1", "ipfs/0.1.0"}, {"", "family/2", "missive", "family/2"}} {
			hostbridge.Of(w.node).SetVersions(c[0], c[1])
			time.Sleep(3 * rtt)
			store := w.stock.Peerstore()
			if agent, family := must(store.Get(w.node.ID(), "AgentVersion")), must(store.Get(w.node.ID(), "ProtocolVersion")); agent != c[2] || family != c[3] {
				w.Errorf("after %q: %v and %v", c[:2], agent, family)
			}
		}
	})
}

func TestALaterIdentifyThatIsResetIsRepeated(t *testing.T) {
	simulate(t, onTCP, setup{}, func(w *world) {
		must(w.node.Identify(w.ctx, w.to))
		var resets atomic.Int32 // still to come
		w.stock.SetStreamHandler(identify.ID, func(s network.Stream) {
			if resets.Add(-1) >= 0 {
				s.Reset()
				return
			}
			s.Write(frame(must(proto.Marshal(&pb.Identify{AgentVersion: new("patient")}))))
			s.Close()
		})
		resets.Store(3)
		if info, err := w.node.Identify(w.ctx, w.to); err != nil || info.Agent != "patient" {
			w.Errorf("after three resets: %+v, error %v", info, err)
		}
		resets.Store(4)
		_, err := w.node.Identify(w.ctx, w.to)
		wantError(w, err, missive.ErrReset)
	})
}
