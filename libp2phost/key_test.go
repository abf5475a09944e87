package libp2phost

import (
	"context"
	"crypto/rand"
	"testing"
	"testing/synctest"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/service/identify"
	"github.com/missive/missive/internal/session"
)

// A keylessSession is one whose security layer has proved a peer id, and given no public key.
type keylessSession struct {
	session.Session
	id peer.ID
}

func (s *keylessSession) Identity() session.Identity {
	return session.Identity{Peer: s.id, Remote: ma.StringCast("/ip4/192.0.2.1/tcp/1")}
}

func (*keylessSession) OpenStream(context.Context, session.Offer, session.Terms) (session.Stream, error) {
	return nil, session.ErrGone
}

func TestAKeyThatTheSecurityLayerLacksComesFromIdentify(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, key, _ := crypto.GenerateECDSAKeyPair(rand.Reader) // its peer id does not contain it
		id, _ := peer.IDFromPublicKey(key)
		node, err := missive.New(missive.Config{})
		if err != nil {
			t.Fatal(err)
		}
		h, err := New(node, Config{})
		if err != nil {
			t.Fatal(err)
		}
		defer h.Close()
		s := &keylessSession{id: id}
		if _, err := h.net.admit(s, nil); err != nil {
			t.Fatal(err)
		}
		h.net.opened(s)
		synctest.Wait()
		c := h.Network().ConnsToPeer(id)[0]
		if c.RemotePublicKey() != nil || h.Peerstore().PubKey(id) != nil {
			t.Fatal("there is a key before identify")
		}
		h.net.identified(s, identify.Info{PublicKey: key})
		synctest.Wait()
		if c.RemotePublicKey() != key || h.Peerstore().PubKey(id) != key {
			t.Error("there is no key after identify")
		}
	})
}
