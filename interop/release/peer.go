package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/websocket"
)

// connectionsWith is the topic that notes each time a peer is "connected" or "disconnected".
func connectionsWith(id peer.ID) string { return "connections with " + id.String() }

// A Peer is one node, which serves every scenario and runs those that it is told to.
type Peer struct {
	node    *missive.Node
	journal journal
	member  member
}

// Settings are the part of a [missive.Config] that the tests vary.
type Settings struct {
	Listen         []string
	Muxers         []missive.Muxer
	Table          missive.Table
	NoHolePunching bool
	// Relay is where to make a reservation, if anywhere.
	Relay string
	// RefuseAll admits nobody.
	RefuseAll bool
	// Certificate and its Key, in PEM, are what secure WebSockets show and trust.
	Certificate, Key []byte
}

func (s *Settings) config() (missive.Config, error) {
	config := missive.Config{Listen: s.Listen, Muxers: s.Muxers, Table: s.Table, NoHolePunching: s.NoHolePunching}
	config.Limits = missive.Limits{HandshakeTimeout: waitLimit / 2, CloseTimeout: closeTimeout}
	if s.RefuseAll {
		config.Admit = missive.AllowOnly()
	}
	if s.Certificate == nil {
		return config, nil
	}
	certificate, err := tls.X509KeyPair(s.Certificate, s.Key)
	if err != nil {
		return config, err
	}
	both := &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: x509.NewCertPool()}
	both.RootCAs.AddCert(certificate.Leaf)
	config.Transports = []route.Transport{websocket.New(websocket.Config{ListenTLS: both, DialTLS: both})}
	return config, nil
}

// Start starts the node, and returns its address.
func (p *Peer) Start(settings Settings, addr *string) error {
	config, err := settings.config()
	if err != nil {
		return err
	}
	p.node, err = missive.New(config)
	if err != nil {
		return err
	}
	p.noteConnections()
	p.serveScenarios()
	if settings.Relay != "" {
		if err := withAddr(settings.Relay, p.node.Reserve); err != nil {
			return err
		}
	}
	*addr = p.node.Addr().String()
	return nil
}

func (p *Peer) noteConnections() {
	events := p.node.Events(context.Background())
	go func() {
		for e := range events {
			if e.Kind == missive.Connected || e.Kind == missive.Disconnected {
				p.journal.add(connectionsWith(e.Peer), e.Kind.String())
			}
		}
	}()
}

// withAddr parses an address, and gives use a limited time with it.
func withAddr(text string, use func(context.Context, missive.Addr) error) error {
	addr, err := missive.ParseAddr(text)
	if err != nil {
		return err
	}
	ctx, cancel := withWaitLimit()
	defer cancel()
	return use(ctx, addr)
}

// Connect returns once both ends have the connection. It gives the address that the
// connection goes to, and its layers.
func (p *Peer) Connect(to string, description *string) error {
	return withAddr(to, func(ctx context.Context, addr missive.Addr) error {
		if _, err := p.node.Ping(ctx, addr); err != nil {
			return err
		}
		r, err := p.node.Route(ctx, addr)
		*description = fmt.Sprint(r.Remote, " ", r)
		return err
	})
}

// ConnectDirect leaves a relay.
func (p *Peer) ConnectDirect(to string, _ *None) error { return withAddr(to, p.node.ConnectDirect) }

// Disconnect ends the connection to a peer.
func (p *Peer) Disconnect(from string, _ *None) error {
	return withAddr(from, func(_ context.Context, addr missive.Addr) error {
		return promptly(func() error { return p.node.Disconnect(addr.ID()) })
	})
}

// CheckDrops fails if the node or its mesh was sent anything that it could not understand.
func (p *Peer) CheckDrops(None, *None) error {
	err := misunderstood("node", p.node.Stats().Drops)
	if p.member.mesh != nil {
		err = errors.Join(err, misunderstood("mesh", p.member.mesh.Stats().Drops))
	}
	return err
}

func misunderstood(who string, drops map[string]uint64) error {
	if drops["malformed"]+drops["forged"]+drops["unknown_frame"] > 0 {
		return fmt.Errorf("the %s dropped %v", who, drops)
	}
	return nil
}

// NewKey returns a private key of the given libp2p type, as a key file holds it.
func (*Peer) NewKey(kind int, file *[]byte) error {
	key, _, err := crypto.GenerateKeyPair(kind, 2048)
	if err != nil {
		return err
	}
	*file, err = crypto.MarshalPrivateKey(key)
	return err
}
