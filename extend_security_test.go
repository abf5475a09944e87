package missive_test

// Security layers written outside the project, with the public API alone.

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/tcp"
)

// records gives a stage whole records on any carrier: over a byte stream each has its length before it.
type records struct {
	hop     *route.Hop
	stream  bool
	partial []byte
}

func newRecords(h *route.Hop) records {
	return records{hop: h, stream: h.Context().Parent().Provided().Has(message.MergeSplit)}
}

func (r *records) send(m *message.Message) error {
	if size := m.Len(); r.stream {
		binary.BigEndian.PutUint32(m.Push(4), uint32(size))
	}
	return r.hop.Down(m)
}

func (r *records) each(m *message.Message, do func(*message.Message) error) error {
	if !r.stream {
		return do(m)
	}
	r.partial = m.AppendTo(r.partial)
	for len(r.partial) >= 4 && len(r.partial) >= 4+int(binary.BigEndian.Uint32(r.partial)) {
		end := 4 + binary.BigEndian.Uint32(r.partial)
		m.SetData(r.partial[4:end])
		r.partial = r.partial[end:]
		if err := do(m); err != nil {
			return err
		}
	}
	return nil
}

// A toy exchanges signed X25519 keys, and seals with AES-GCM. It resends nothing, and does not stop replays.
type toy struct {
	spec route.Spec
	key  crypto.PrivKey
	// If preShared, there is no exchange, and whoever has the key is taken to be partner, if that is set.
	preShared bool
	partner   peer.ID
	security  *route.Security // what it reports, if anything
}

var toySpec = route.Spec{Name: "toy", Needs: message.MergeSplit, Provides: message.Encrypted, Depth: 900, Overhead: 28, Handshake: true}

func (l toy) Spec() route.Spec { return l.spec }

func (l toy) Open(h *route.Hop) (route.Stage, error) {
	s := &toyStage{toy: l, records: newRecords(h)}
	if l.preShared {
		return s, s.secure(make([]byte, 32), l.partner)
	}
	s.ephemeral, _ = ecdh.X25519().GenerateKey(rand.Reader)
	if h.Conn().Outbound() {
		return s, s.sendHello()
	}
	return s, nil
}

type toyStage struct {
	toy
	records
	ephemeral *ecdh.PrivateKey
	aead      cipher.AEAD
}

func (s *toyStage) sendHello() error {
	share := s.ephemeral.PublicKey().Bytes()
	signature, err1 := s.key.Sign(share)
	identity, err2 := s.key.GetPublic().Raw()
	return errors.Join(err1, err2, s.send(message.New(slices.Concat(share, identity, signature))))
}

func (s *toyStage) onHello(hello []byte) error {
	if len(hello) != 128 {
		s.hop.Drop("not_a_hello")
		return nil
	}
	identity, _ := crypto.UnmarshalEd25519PublicKey(hello[32:64])
	if ok, _ := identity.Verify(hello[:32], hello[64:]); !ok {
		return route.ErrMalformed
	}
	share, _ := ecdh.X25519().NewPublicKey(hello[:32])
	secret, err := s.ephemeral.ECDH(share)
	if err == nil && !s.hop.Conn().Outbound() {
		err = s.sendHello()
	}
	if err != nil {
		return err
	}
	id, _ := peer.IDFromPublicKey(identity)
	return s.secure(secret, id)
}

func (s *toyStage) secure(secret []byte, id peer.ID) error {
	block, _ := aes.NewCipher(secret)
	s.aead, _ = cipher.NewGCMWithRandomNonce(block)
	if id != "" {
		if err := s.hop.Authenticated(id); err != nil {
			return err
		}
	}
	if s.security != nil {
		route.SecurityKey.Set(s.hop.Conn().Context(), *s.security)
	}
	return s.hop.Ready()
}

func (s *toyStage) Down(m *message.Message) error {
	if s.spec.MTU != 0 && m.Len() > s.spec.MTU {
		return &message.TooLargeError{Size: m.Len(), Limit: s.spec.MTU}
	}
	m.SetData(s.aead.Seal(nil, nil, m.Data(), nil))
	return s.send(m)
}

func (s *toyStage) Up(m *message.Message) error {
	return s.each(m, func(m *message.Message) error {
		if s.aead == nil {
			return s.onHello(m.Data())
		}
		plaintext, err := s.aead.Open(nil, nil, m.Data(), nil)
		if err != nil {
			s.hop.Drop("forged")
			return nil
		}
		m.SetData(plaintext)
		return s.hop.Up(m)
	})
}

// withToys gives both nodes a toy. Each of edit sees both.
func withToys(edit ...func(*toy)) func(alice, bob *missive.Config) {
	return func(alice, bob *missive.Config) {
		configs := []*missive.Config{alice, bob}
		for _, c := range configs {
			c.Key, _, _ = crypto.GenerateEd25519Key(nil)
		}
		for i, c := range configs {
			l := toy{spec: toySpec, key: c.Key}
			l.partner, _ = peer.IDFromPrivateKey(configs[1-i].Key)
			for _, f := range edit {
				f(&l)
			}
			c.Layers = append(c.Layers, l)
		}
	}
}

func (p *pair) wantRoute(prefix string) {
	p.Helper()
	r, err := p.alice.Route(p.ctx, p.to)
	if err != nil || !strings.HasPrefix(r.String(), prefix) {
		p.Fatalf("want a route that begins %q, got %q, %v", prefix, r, err)
	}
}

// wantNativeSession uses what only a native session can do.
func (p *pair) wantNativeSession() {
	p.Helper()
	const count = 20
	got := collect(p, p.bob, proto)
	p.bob.Handle("/echo", echo)
	p.bob.HandleStream("/stream", func(_ context.Context, s *missive.Stream) error { _, err := io.Copy(s, s); return err })
	for i := range count {
		p.send(numbered(i, i*i*250))
	}
	p.flush()
	got.wantAll(count)
	p.ask(missive.Unreliable, missive.Urgent)

	streams := []func(context.Context, missive.Addr, missive.Offer) (*missive.Stream, error){
		func(ctx context.Context, to missive.Addr, o missive.Offer) (*missive.Stream, error) {
			s, err := p.alice.OpenStreams(ctx, to, []missive.Offer{o})
			must(p, err)
			return s[0], nil
		},
	}
	if _, err := p.to.Multiaddrs()[0].ValueForProtocol(ma.P_TCP); err == nil {
		streams = append(streams, p.alice.OpenSingleStream)
	}
	for _, open := range streams {
		s, err := open(p.ctx, p.to, missive.Offer{Protocol: "/stream", Payload: numbered(0, 1000)})
		must(p, err)
		_, err = s.Write(make([]byte, 3000))
		must(p, errors.Join(err, s.CloseWrite()))
		back, err := io.ReadAll(s)
		if !bytes.Equal(back, slices.Concat(numbered(0, 1000), make([]byte, 3000))) || err != nil {
			p.Fatalf("a stream gave back %d bytes, %v", len(back), err)
		}
		must(p, s.Close())
	}
}

func TestAUsersSecurityLayerGivesANativeSession(t *testing.T) {
	for name, edit := range map[string]func(*toy){
		"ready later":   func(*toy) {},
		"ready in Open": func(l *toy) { l.preShared = true },
		"says so":       func(l *toy) { l.security = new(route.Security) },
		"boundaries":    func(l *toy) { l.spec.Removes = message.MergeSplit },
		"short records": func(l *toy) { l.spec.MTU = 1150 },
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(p *pair) {
				p.wantNativeSession()
				p.wantRoute(p.to.Multiaddrs()[0][1].Protocol().Name + " > toy > ")
				info, err := p.alice.Identify(p.ctx, p.to)
				if err != nil || !info.PublicKey.Equals(p.bob.Key().GetPublic()) {
					p.Errorf("identify gave key %v, %v", info.PublicKey, err)
				}
			}, withToys(edit))
		})
	}
}

// The first release, like go-libp2p, follows such a layer by proposing or accepting only yamux.
func TestAUsersSecurityLayerStillReachesALibp2pPeer(t *testing.T) {
	for dials, want := range map[bool]string{true: "tcp > toy > yamux > libp2p", false: "tcp > toy > muxerselect > yamux > libp2p"} {
		simulate(t, "tcp", clean, func(p *pair) {
			p.bob.Handle("/echo", echo)
			p.ask()
			p.wantRoute(want)
		}, withToys(), func(alice, bob *missive.Config) {
			old := bob
			if dials {
				old = alice
			}
			layer := old.Layers[0].(toy)
			layer.security = &route.Security{Libp2p: true}
			old.Layers[0] = layer
		})
	}
}

func TestAUsersSecurityLayerOverUDPCanDialAgain(t *testing.T) {
	simulate(t, "udp", clean, func(p *pair) {
		p.bob.Handle("/echo", echo)
		p.alice.Handle("/echo", echo)
		for range 2 {
			p.ask()
			must(p, p.alice.Disconnect(p.bob.ID()))
			time.Sleep(time.Second)
		}
		p.alice, p.bob, p.to = p.bob, p.alice, over("udp", p.alice.Addr())
		p.ask()
	}, withToys(), bothListen)
}

func bothListen(alice, _ *missive.Config) { alice.Listen = []string{"127.0.0.1:0"} }

func TestAProposedSecurityLayerStandsBesideNoise(t *testing.T) {
	proposed := withToys(func(l *toy) {
		l.spec.Needs, l.spec.Protocol = route.Proposed|message.MergeSplit, "/toy/1"
		l.security = new(route.Security)
	})
	for name, c := range map[string]struct {
		adjust func(alice, bob *missive.Config)
		layer  string
	}{
		"both":          {func(_, _ *missive.Config) {}, "toy"},
		"only dialer":   {func(_, bob *missive.Config) { bob.Layers = nil }, "noise"},
		"only listener": {func(alice, _ *missive.Config) { alice.Layers = nil }, "noise"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, "tcp", clean, func(p *pair) {
				p.wantNativeSession()
				p.wantRoute("tcp > multistream > " + c.layer + " > multiselect")
				must(p, p.alice.Disconnect(p.bob.ID()))
				if took := p.ask(); took > 3*rtt {
					p.Errorf("the second dial took %v, so it proposed in vain again", took)
				}
			}, proposed, c.adjust)
		})
	}
}

// A pretender is a transport that claims to encrypt, and names no peer.
type pretender struct{ route.Transport }

func (p pretender) Spec() route.Spec {
	spec := p.Transport.Spec()
	spec.Name, spec.Provides = "pretender", spec.Provides|message.Encrypted
	return spec
}

type logText struct {
	sync.Mutex
	strings.Builder
}

func (l *logText) Write(b []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.Builder.Write(b)
}

func TestEncryptionThatProvesNoPeerIsRefusedByName(t *testing.T) {
	anonymous := withToys(func(l *toy) { l.preShared, l.partner = true, "" })
	pretending := func(alice, bob *missive.Config) {
		for _, c := range []*missive.Config{alice, bob} {
			c.Transports = []route.Transport{pretender{tcp.New(tcp.Config{Network: c.Network})}}
		}
	}
	for _, c := range []struct {
		transport, name string
		adjust          func(alice, bob *missive.Config)
	}{{"tcp", "toy", anonymous}, {"udp", "toy", anonymous}, {"tcp", "pretender", pretending}} {
		var log logText
		simulate(t, c.transport, clean, func(p *pair) {
			wantText(p, p.alice.Connect(p.ctx, p.to), `"`+c.name+`" provides encryption but proved no peer`)

			// Apart from the node it is of use, and so it can reach the node's listener.
			write := func(addr ma.Multiaddr) {
				var conn net.Conn
				_, err := p.alice.Router().Dial(p.ctx, []ma.Multiaddr{addr}, route.Need{Props: message.Encrypted | message.MergeSplit},
					func(chain *route.Chain) error { conn = chain.Pipe(); return nil })
				must(p, err)
				_, err = conn.Write([]byte("hi"))
				must(p, err)
			}
			write(p.to.Multiaddrs()[0])
			accepted := make(chan net.Conn, 1)
			addr, err := p.bob.Router().Listen(ma.StringCast("/ip4/127.0.0.1/"+c.transport+"/0"), route.Need{Props: message.Encrypted | message.MergeSplit},
				func(chain *route.Chain) error { accepted <- chain.Pipe(); return nil })
			must(p, err)
			write(addr)
			got := make([]byte, 2)
			if _, err := io.ReadFull(<-accepted, got); string(got) != "hi" {
				p.Errorf("read %q, %v", got, err)
			}
			time.Sleep(time.Second)
			if stats := p.bob.Stats(); len(stats.Conns) > 0 || stats.Drops["handshake_failed"] == 0 {
				p.Errorf("the listener has %+v", stats)
			}
		}, c.adjust, func(_, bob *missive.Config) {
			bob.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		})
		if want := c.name + `\" provides encryption but proved no peer`; !strings.Contains(log.String(), want) {
			t.Errorf("the listener logged %q", log.String())
		}
	}
}
