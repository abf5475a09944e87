package mesh

// A link opens with a hello each way. The dialer proves the secret first, so a stranger
// who dials learns nothing but the refusal.

import (
	"cmp"
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh/internal/wire"
)

const helloTimeout = 15 * time.Second

// dial makes a link. It returns nil too if there turns out to be one already. If needed
// is set, it asks a full peer to make room.
func (m *Mesh) dial(to missive.Addr, needed bool) error {
	if err := m.config.Admit(to.ID()); err != nil || to.ID() == m.node.ID() {
		return errors.Join(errors.New("this peer does not admit it"), err)
	}
	ctx, cancel := context.WithTimeout(m.ctx, helloTimeout)
	defer cancel()
	stream, err := m.node.OpenStream(ctx, to, m.protocol)
	if err != nil {
		return err
	}
	l := newLink(m, stream, true)
	stop := context.AfterFunc(ctx, func() { _ = stream.Reset() }) // no data is lost with an unanswered hello
	refusal, err := l.exchangeHellos(needed)
	if !stop() {
		err = fmt.Errorf("no hello: %w", context.Cause(ctx))
	}
	if err == nil && refusal == wire.Hello_NONE {
		m.mu.Lock()
		onlyWay := !m.isMember(to.ID())
		m.mu.Unlock()
		refusal = m.install(l, onlyWay)
		if refusal == wire.Hello_NONE {
			go l.run()
			return nil
		}
		if refusal == wire.Hello_FULL {
			err = fmt.Errorf("%w: this peer has no room for another neighbour", missive.ErrLimit)
		}
	}
	stream.Close()
	return err
}

// exchangeHellos is the dialer's side of the exchange of hellos. Every refusal but DUPLICATE
// is returned as an error.
func (l *link) exchangeHellos(needed bool) (wire.Hello_Refusal, error) {
	var hello *wire.Hello
	var proven bool
	err := l.sendHello(&wire.Hello{Needed: needed, Repair: true})
	if err == nil { // a refusal of the protocol may show at the write or at the read
		hello, proven, err = l.readHello()
	}
	switch refusal := hello.GetRefusal(); {
	case errors.Is(err, missive.ErrUnsupported):
		return 0, fmt.Errorf("it is in no mesh named %q: %w", l.mesh.config.Name, err)
	case err != nil:
		return 0, err
	case refusal == wire.Hello_NOT_ADMITTED:
		return 0, fmt.Errorf("%w: check the secret and its allow list", missive.ErrNotAdmitted)
	case !proven:
		l.mesh.drop(errNotAdmitted)
		return 0, errors.New("it did not prove the secret")
	case refusal == wire.Hello_NONE || refusal == wire.Hello_DUPLICATE:
		return refusal, nil
	}
	full := new(fullError)
	for _, text := range hello.GetReferrals() {
		if addr, err := missive.ParseAddr(text); err == nil && len(full.referrals) < referrals {
			full.referrals = append(full.referrals, addr)
		}
	}
	return 0, full
}

// accept is the node's handler for the mesh's streams.
func (m *Mesh) accept(_ context.Context, stream *missive.Stream) error {
	l := newLink(m, stream, false)
	if err := stream.SetReadDeadline(time.Now().Add(helloTimeout)); err != nil {
		return err
	}
	hello, proven, err := l.readHello()
	err = cmp.Or(err, stream.SetReadDeadline(time.Time{}))
	if err != nil {
		return err
	}
	if !proven || l.peer == m.node.ID() || m.config.Admit(l.peer) != nil {
		m.drop(errNotAdmitted)
		_, err := stream.Write(wire.Append(nil, &wire.Frame{Kind: &wire.Frame_Hello{Hello: &wire.Hello{Refusal: wire.Hello_NOT_ADMITTED}}}))
		return err
	}
	answer := &wire.Hello{Refusal: m.install(l, hello.GetNeeded()), Repair: l.hasRepair}
	if answer.GetRefusal() == wire.Hello_FULL {
		answer.Referrals = m.refer(l)
	}
	err = l.sendHello(answer)
	if answer.GetRefusal() == wire.Hello_NONE {
		l.run() // which meets the same error, if there was one
	}
	return err
}

func (l *link) sendHello(hello *wire.Hello) (err error) {
	m := l.mesh
	hello.Proof, err = m.config.Secret.prove(m.protocol, m.node.ID(), l.stream.Binding())
	if err != nil {
		return err
	}
	m.mu.Lock()
	hello.Incarnation = m.self.incarnation
	m.mu.Unlock()
	_, err = l.stream.Write(wire.Append(nil, &wire.Frame{Kind: &wire.Frame_Hello{Hello: hello}}))
	return err
}

// readHello reads the peer's hello, and checks its proof of the secret. The proof counts as
// wrong if only one end has a secret.
func (l *link) readHello() (hello *wire.Hello, proven bool, err error) {
	f, err := wire.Read(l.in, wire.MaxHeader)
	hello = f.GetHello()
	if err == nil && hello == nil {
		err = wire.ErrMalformed
	}
	if skipped(err) {
		l.mesh.drop(err)
	}
	if err != nil {
		return nil, false, fmt.Errorf("hello: %w", err)
	}
	l.exchange.Incarnation = hello.GetIncarnation()
	l.hasRepair = hello.GetRepair()
	proof, err := l.mesh.config.Secret.prove(l.mesh.protocol, l.peer, l.stream.Binding())
	return hello, hmac.Equal(proof, hello.GetProof()), err
}

// install makes l one of the mesh's links, which the caller must then run, or says why not.
func (m *Mesh) install(l *link, needed bool) wire.Hello_Refusal {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.links[l.exchange.Tag]
	switch {
	case m.closed || old != nil && old.peer != l.peer:
		return wire.Hello_FULL
	case old != nil && old.exchange.Incarnation == l.exchange.Incarnation && old.outbound != l.outbound &&
		old.outbound == (m.node.ID() < l.peer):
		return wire.Hello_DUPLICATE
	case old == nil && len(m.links) >= m.config.MaxNeighbours:
		old = m.spareLink()
		if old == nil || !needed {
			return wire.Hello_FULL
		}
	}
	if old != nil {
		delete(m.links, old.exchange.Tag)
		old.cancel()
	}
	m.links[l.exchange.Tag] = l
	l.ctx, l.cancel = context.WithCancel(m.ctx)
	m.linked.Add(1)
	m.self.changed = true
	m.table.Changed = true
	m.compare(l)
	m.signal()
	return wire.Hello_NONE
}

// spareLink returns the link to the neighbour with the most others, if any has one.
func (m *Mesh) spareLink() (spare *link) {
	most := 1
	for tag, l := range m.links {
		if r := m.table.Get(tag); r != nil && len(r.Links) > most {
			spare, most = l, len(r.Links)
		}
	}
	return spare
}
