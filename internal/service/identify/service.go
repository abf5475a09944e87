package identify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/route"
)

const (
	defaultAgent           = "missive"
	defaultProtocolVersion = "ipfs/0.1.0"
	timeout                = 30 * time.Second
)

var terms = session.Terms{Require: session.Default}

// A Host is what a Service needs of its node.
type Host interface {
	// Addrs and Protocols return what the node announces.
	Addrs() []ma.Multiaddr
	Protocols() []string
	// IsUsable reports whether a session takes new work.
	IsUsable(session.Session) bool
	// Identified is called with each answer and each push, and all that is known of the peer by then.
	Identified(session.Session, Info)
	// Drop counts a malformed message or field.
	Drop(reason string)
	Logger() *slog.Logger
}

// A Service identifies a node to its peers, and them to it.
type Service struct {
	host     Host
	key      crypto.PrivKey
	versions atomic.Pointer[versions]

	mu        sync.Mutex
	remotes   map[session.Session]*remote
	questions map[session.Session]*question
	addrs     []ma.Multiaddr
	record    []byte // signs addrs
}

type versions struct{ agent, protocol string }

// A remote is the other end of a session.
type remote struct {
	hasAsked atomic.Bool // so it gets pushes
	wasAsked atomic.Bool
	pusher   pusher // under the service's lock

	mu   sync.Mutex // keeps updates and their reports in one order
	info Info
}

// A pusher keeps one push under way at a time, so that the last to arrive is the newest.
type pusher struct {
	running bool // its goroutine
	due     bool // there has been a change since the last push began
}

// New returns the service of the node that has the given key.
func New(host Host, key crypto.PrivKey) *Service {
	v := &Service{host: host, key: key, remotes: map[session.Session]*remote{}, questions: map[session.Session]*question{}}
	v.SetVersions("", "")
	return v
}

// SetVersions sets what the node calls its software and its family of protocols. An empty
// string stands for the default.
func (v *Service) SetVersions(agent, protocol string) {
	v.versions.Store(&versions{cmp.Or(agent, defaultAgent), cmp.Or(protocol, defaultProtocolVersion)})
	v.Changed()
}

// ServePush handles a push.
func (v *Service) ServePush(_ context.Context, stream session.Stream) error {
	_, err := v.receive(stream, true)
	return err
}

// receive reads an answer or a push, and returns all that is then known of its session's peer.
func (v *Service) receive(stream session.Stream, isPush bool) (Info, error) {
	s := stream.Session()
	id := s.Identity()
	_ = stream.SetDeadline(time.Now().Add(timeout)) // the read reports a failure
	c, err := read(stream)
	if errors.Is(err, route.ErrMalformed) {
		v.host.Drop(drop.Malformed)
	}
	if err != nil {
		return Info{}, fmt.Errorf("identify %s: %w", id.Peer, err)
	}
	r := v.remoteOf(s)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !isPush && c.dropped == 0 { // an answer is complete, so a list that it lacks is empty
		r.info.ListenAddrs, r.info.Protocols = nil, nil
	}
	r.info = c.update(r.info, id.Peer)
	for range c.dropped {
		v.host.Drop(drop.Malformed)
	}
	info := r.info // its lists are the receivers' to change
	info.ListenAddrs, info.Protocols = slices.Clone(info.ListenAddrs), slices.Clone(info.Protocols)
	v.host.Identified(s, info)
	return info, nil
}

// remoteOf returns the state of a session, which is kept until that closes.
func (v *Service) remoteOf(s session.Session) *remote {
	key := s.Identity().Key
	v.mu.Lock()
	r, known := v.remotes[s]
	if !known {
		r = &remote{info: Info{PublicKey: key}}
		v.remotes[s] = r
	}
	v.mu.Unlock()
	if !known && !v.host.IsUsable(s) { // Forget may have been called already
		v.Forget(s)
	}
	return r
}

// Serve answers a peer, which from then on gets a push for each change.
func (v *Service) Serve(_ context.Context, stream session.Stream) error {
	v.remoteOf(stream.Session()).hasAsked.Store(true)
	if err := v.send(stream); err != nil { // the peer has left, which is no failure of ours
		return stream.Reset()
	}
	return nil
}

// Forget must be called for each session that closes.
func (v *Service) Forget(s session.Session) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.remotes, s)
}

// Changed pushes the node's protocols and addresses, which are different, to the peers that have asked.
func (v *Service) Changed() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for s, r := range v.remotes {
		p := &r.pusher
		p.due = r.hasAsked.Load()
		if p.due && !p.running {
			p.running = true
			go v.keepPushing(s, p)
		}
	}
}

func (v *Service) keepPushing(s session.Session, p *pusher) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for p.due {
		p.due = false
		v.mu.Unlock()
		if err := v.push(s); err != nil {
			v.host.Logger().Debug("identify push failed", "peer", s.Identity().Peer, "error", err)
		}
		v.mu.Lock()
	}
	p.running = false
}

func (v *Service) push(s session.Session) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	stream, err := s.OpenStream(ctx, session.Offer{Protocol: wire.IdentifyPush}, terms)
	if err != nil {
		return err
	}
	err = v.send(stream)
	if err == nil {
		_, err = io.Copy(io.Discard, stream) // the peer closes once it has read
	}
	if err != nil {
		return errors.Join(err, stream.Reset())
	}
	return stream.Close()
}

// send writes the node's current description, and ends its direction.
func (v *Service) send(stream session.Stream) error {
	addrs := v.host.Addrs()
	addrs = addrs[:min(len(addrs), maxAddrsSent)]
	key, err := crypto.MarshalPublicKey(v.key.GetPublic())
	if err != nil {
		return err
	}
	own := v.versions.Load()
	m := &Message{
		PublicKey: key, AgentVersion: &own.agent, ProtocolVersion: &own.protocol,
		Protocols: v.host.Protocols(), ObservedAddr: stream.Session().Stats().Remote.Bytes(),
	}
	for _, addr := range addrs {
		m.ListenAddrs = append(m.ListenAddrs, addr.Bytes())
	}
	m.SignedPeerRecord, err = v.signed(addrs)
	if err != nil {
		return err
	}
	data, omitted := encode(m)
	if omitted > 0 {
		v.host.Logger().Warn("identify has no room for every protocol", "omitted", omitted)
	}
	_ = stream.SetDeadline(time.Now().Add(timeout)) // the write reports a failure
	if _, err := stream.Write(data); err != nil {
		return err
	}
	return stream.CloseWrite()
}

// signed returns a signed record of addrs.
func (v *Service) signed(addrs []ma.Multiaddr) ([]byte, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.record != nil && slices.EqualFunc(addrs, v.addrs, ma.Multiaddr.Equal) {
		return v.record, nil
	}
	id, err := peer.IDFromPrivateKey(v.key)
	if err != nil {
		return nil, err
	}
	envelope, err := record.Seal(peer.PeerRecordFromAddrInfo(peer.AddrInfo{ID: id, Addrs: addrs}), v.key)
	if err != nil {
		return nil, err
	}
	v.addrs = addrs
	v.record, err = envelope.Marshal()
	return v.record, err
}
