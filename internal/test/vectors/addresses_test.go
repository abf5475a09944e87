package vectors

import (
	"crypto/ed25519"
	"fmt"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/ticket"
)

func keyFromSeed(t *testing.T, seed []byte) crypto.PrivKey {
	t.Helper()
	key, err := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed))
	must(t, err)
	return key
}

func TestPeerIDs(t *testing.T) {
	type vector struct {
		sample
		Seed        hexBytes
		IdentityKey hexBytes `json:"identity_key"`
		Text        string
	}
	each(t, "peer_ids", "vectors", func(t *testing.T, v vector) {
		encoded, err := crypto.MarshalPublicKey(keyFromSeed(t, v.Seed).GetPublic())
		must(t, err)
		wantBytes(t, "identity key", encoded, v.IdentityKey)

		key, err := crypto.UnmarshalPublicKey(v.IdentityKey)
		must(t, err)
		id, err := peer.IDFromPublicKey(key)
		must(t, err)
		wantBytes(t, "id", []byte(id), v.Bytes)
		wantEqual(t, "text", id.String(), v.Text)
	})
	each(t, "peer_ids", "malformed", func(t *testing.T, v sample) {
		_, err := crypto.UnmarshalPublicKey(v.Bytes)
		wantEqual(t, "accepted", err == nil, false)
	})
}

func TestTickets(t *testing.T) {
	type vector struct {
		Name, Text string
		PeerID     peer.ID `json:"peer_id"`
		Addrs      []ma.Multiaddr
		Secret     hexBytes
		DecodeOnly bool `json:"decode_only"`
	}
	each(t, "tickets", "vectors", func(t *testing.T, v vector) {
		got, err := ticket.Parse(v.Text)
		must(t, err)
		wantEqual(t, "peer", got.Peer, v.PeerID)
		wantEqual(t, "addresses", fmt.Sprint(got.Addrs), fmt.Sprint(v.Addrs))
		wantBytes(t, "secret", got.Secret, v.Secret)
		if !v.DecodeOnly {
			text, err := ticket.Ticket{Peer: v.PeerID, Addrs: v.Addrs, Secret: v.Secret}.Format()
			must(t, err)
			wantEqual(t, "text", text, v.Text)
		}
	})
	each(t, "tickets", "malformed", func(t *testing.T, v struct{ Name, Text, Error string }) {
		_, err := ticket.Parse(v.Text)
		if err == nil || !strings.Contains(err.Error(), v.Error) {
			t.Fatalf("got %v, want %q", err, v.Error)
		}
	})
}
