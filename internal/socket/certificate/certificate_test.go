package certificate

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// The handshake takes any certificate, so all depends on Peer.
func TestOnlyAVouchedCertificateNamesAPeer(t *testing.T) {
	key, _, _ := crypto.GenerateEd25519Key(nil)
	honest, err := Config(key, "/muxer")()
	if err != nil {
		t.Fatal(err)
	}
	seen := func(client *tls.Config) (peer.ID, string, error) {
		a, b := net.Pipe()
		defer a.Close()
		go tls.Client(a, client).Handshake()
		server := tls.Server(b, honest)
		if err := server.Handshake(); err != nil {
			return "", "", err
		}
		id, security, err := new(Check).Peer(server.ConnectionState())
		return id, security.Muxer, err
	}
	if id, muxer, err := seen(honest); !id.MatchesPrivateKey(key) || muxer != "/muxer" {
		t.Fatalf("peer %s, muxer %q, error %v", id, muxer, err)
	}

	original, _ := x509.ParseCertificate(honest.Certificates[0].Certificate[0])
	own, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	for name, template := range map[string]*x509.Certificate{
		"no extension":       {NotAfter: original.NotAfter},
		"a copied extension": {NotAfter: original.NotAfter, ExtraExtensions: original.Extensions},
	} {
		der, err := x509.CreateCertificate(rand.Reader, template, template, own.Public(), own)
		if err != nil {
			t.Fatal(err)
		}
		impostor := honest.Clone()
		impostor.Certificates = []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: own}}
		if id, _, err := seen(impostor); err == nil {
			t.Errorf("with %s it passed for %s", name, id)
		}
	}
}
