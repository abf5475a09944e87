package interop_test

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/quic-go/quic-go"

	"github.com/missive/missive"
)

const year = 365 * 24 * time.Hour

// A dated is a peer that does libp2p's TLS handshake and no more, by a clock of its own.
type dated struct {
	id     peer.ID
	config *tls.Config
	// Certificates that it has been shown, and those of them that it found valid.
	shown, valid atomic.Int32
	// refusesLate has a QUIC listener close after the handshake, as Missive's does.
	refusesLate bool
}

// newDated makes its certificate as go-libp2p does at one time, and checks others' at another.
func newDated(made, checks time.Time) *dated {
	key, _, _ := crypto.GenerateEd25519Key(nil)
	identity := must(libp2ptls.NewIdentity(key, libp2ptls.WithCertTemplate(&x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{SerialNumber: "1"},
		NotBefore: made.Add(-time.Hour), NotAfter: made.Add(year),
	})))
	d := &dated{id: must(peer.IDFromPrivateKey(key))}
	d.config, _ = identity.ConfigForPeer("")
	d.config.VerifyPeerCertificate = func(chain [][]byte, _ [][]*x509.Certificate) error {
		d.shown.Add(1)
		if cert := must(x509.ParseCertificate(chain[0])); checks.Before(cert.NotBefore) || checks.After(cert.NotAfter) {
			return errors.New("not valid now")
		}
		d.valid.Add(1)
		return nil
	}
	return d
}

var tlsProposal = slices.Concat(frame([]byte("/multistream/1.0.0\n")), frame([]byte("/tls/1.0.0\n")))

// unbuffered keeps the library from warning of a simulated socket's buffers.
type unbuffered struct{ net.PacketConn }

func (unbuffered) SetReadBuffer(int) error  { return nil }
func (unbuffered) SetWriteBuffer(int) error { return nil }

func (w *world) quicSocket() *quic.Transport {
	socket := &quic.Transport{Conn: unbuffered{must(w.stockHost.ListenPacket(w.ctx, "udp4", "127.0.0.1:0"))}}
	w.Cleanup(func() { socket.Close(); socket.Conn.Close() })
	return socket
}

// listen has d listen on the world's transport.
func (d *dated) listen(w *world) ma.Multiaddr {
	if w.listen == onQUIC {
		l := must(w.quicSocket().Listen(d.config, nil))
		go func() {
			if c, err := l.Accept(w.ctx); err == nil && d.refusesLate {
				c.CloseWithError(0x1003, "bad certificate")
			}
		}()
		return must(manet.FromNetAddr(l.Addr())).Encapsulate(ma.StringCast("/quic-v1"))
	}
	l := must(w.stockHost.Listen(w.ctx, "tcp", "127.0.0.1:0"))
	w.Cleanup(func() { l.Close() })
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			proposal := make([]byte, len(tlsProposal))
			io.ReadFull(c, proposal)
			if slices.Equal(proposal, tlsProposal) {
				c.Write(tlsProposal)
				tls.Server(c, d.config).Handshake()
			} else {
				c.Write(slices.Concat(frame([]byte("/multistream/1.0.0\n")), frame([]byte("na\n"))))
			}
			c.SetDeadline(time.Now().Add(time.Second))
			io.Copy(io.Discard, c)
			c.Close()
		}
	}()
	return must(manet.FromNetAddr(l.Addr()))
}

// dial returns what ends d's connection to the node, or a timeout if nothing does.
func (d *dated) dial(w *world) error {
	to := must(manet.ToNetAddr(w.node.Addr().Multiaddrs()[0][:2]))
	if w.listen == onQUIC {
		c, err := w.quicSocket().Dial(w.ctx, to, d.config, nil)
		if err != nil {
			return err
		}
		defer c.CloseWithError(0, "")
		s := must(c.OpenStream())
		s.SetDeadline(time.Now().Add(time.Second))
		_, err = io.ReadAll(s)
		return err
	}
	c := must(w.stockHost.DialContext(w.ctx, "tcp", to.String()))
	defer c.Close()
	c.SetDeadline(time.Now().Add(time.Second))
	must(c.Write(tlsProposal))
	must(io.ReadFull(c, make([]byte, len(tlsProposal))))
	_, err := io.ReadAll(tls.Client(c, d.config))
	return err
}

func wantText(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("want an error with %q, got %v", text, err)
	}
}

func TestOurCertificateIsValidByAnyClock(t *testing.T) {
	for _, skew := range []time.Duration{2 * time.Hour, -2 * time.Hour, 150 * year, -29 * year} {
		t.Run(fmt.Sprint(skew), func(t *testing.T) {
			onBoth(t, setup{}, func(w *world) {
				d := newDated(time.Now(), time.Now().Add(skew))
				w.node.Ping(w.ctx, missive.AddrOf(d.id, d.listen(w)))
				if err := d.dial(w); d.valid.Load() != 2 {
					w.Errorf("it was valid in %d roles of 2: %v", d.valid.Load(), err)
				}
			})
		})
	}
}

func TestACertificateOutOfItsDatesNamesTheClock(t *testing.T) {
	for name, skew := range map[string]time.Duration{"not yet valid": 2 * time.Hour, "expired": -2 * year} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, setup{}, func(w *world) {
				d := newDated(time.Now().Add(skew), time.Now())
				wantText(w, w.node.Connect(w.ctx, missive.AddrOf(d.id, d.listen(w))), "clock")

				// A TLS alert carries no text.
				wantText(w, d.dial(w), map[string]string{onTCP: "bad certificate", onQUIC: "clock"}[w.listen])
				if stats := w.node.Stats(); len(stats.Conns) != 0 || stats.Drops["handshake_failed"] != 1 {
					w.Errorf("the node has %+v", stats)
				}
			})
		})
	}
}

func TestARefusalOfOurCertificateNamesTheClock(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		d := newDated(time.Now(), time.Time{})
		_, err := w.node.Ping(w.ctx, missive.AddrOf(d.id, d.listen(w)))
		wantText(w, err, "clock")
	})
	simulate(t, onQUIC, setup{}, func(w *world) {
		d := newDated(time.Now(), time.Now())
		d.refusesLate = true
		_, err := w.node.Ping(w.ctx, missive.AddrOf(d.id, d.listen(w)))
		wantText(w, err, "clock")
	})
}

func TestTheWrongListenerIsNotToldWhoDialled(t *testing.T) {
	onBoth(t, setup{}, func(w *world) {
		d := newDated(time.Now(), time.Now())
		at := d.listen(w)
		err := w.node.Connect(w.ctx, missive.AddrOf(w.stock.ID(), at))
		wantError(w, err, missive.ErrWrongPeer)
		wantText(w, err, d.id.String())
		time.Sleep(2 * time.Second)
		if d.shown.Load() != 0 {
			w.Error("it was shown our certificate")
		}
		w.node.Connect(w.ctx, missive.AddrOf(d.id, at)) // it may hang up at once
		eventually(w, "the right listener to see it", func() bool { return d.shown.Load() == 1 })
	})
}
