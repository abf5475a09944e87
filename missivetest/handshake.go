package missivetest

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"time"
)

const (
	backlog     = 4096 // connections waiting for Accept; more are reset
	dialTimeout = 2 * time.Minute
)

type listener struct {
	socket
	waiting []*conn
}

func (l *incarnation) listenTCP(at netip.AddrPort) (net.Listener, error) {
	ln := &listener{}
	ln.init(l, "tcp")
	return ln, bind(&ln.socket, at, l.machine.tcp, ln)
}

func (ln *listener) Addr() net.Addr { return ln.LocalAddr() }

func (ln *listener) Accept() (net.Conn, error) {
	ln.network.clock.Lock()
	defer ln.network.clock.Unlock()
	if err := ln.await("accept", &ln.reads, func() bool { return len(ln.waiting) > 0 }); err != nil {
		return nil, err
	}
	return shift(&ln.waiting), nil
}

func (ln *listener) Close() error {
	return ln.whileOpen("close", func() {
		ln.markClosed()
		if ln.incarnation.killed() {
			return
		}
		delete(ln.incarnation.machine.tcp, ln.local.Port())
		for _, c := range ln.waiting {
			delete(c.host.machine.conns, c)
			c.abort()
		}
		ln.waiting = nil
	})
}

// dialTCP sends a SYN, if it has anywhere to go, and waits for the answer.
func (l *incarnation) dialTCP(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m := l.machine
	to = m.resolve(to)
	h := m.route(to.Addr())
	if h == nil {
		return nil, syscall.ENETUNREACH
	}
	c := newConn(l, h, netip.AddrPortFrom(h.ip, m.freshPort()), to)
	if far := h.network.reachable(h, to.Addr()); far != nil && !l.killed() {
		from := c.local
		if h.leavesNAT(to.Addr()) {
			from = netip.AddrPortFrom(h.nat.ip, h.nat.ports.next())
		}
		c.peer = newConn(far.machine.incarnation, far, to, from)
		c.peer.peer = c
		c.link, c.peer.link = h.network.between(h, far), h.network.between(far, h)
		c.send(segment{kind: syn})
	}

	defer context.AfterFunc(ctx, func() {
		c.network.clock.Lock()
		defer c.network.clock.Unlock()
		c.writes.Broadcast()
	})()
	c.writes.setDeadline(time.Now().Add(dialTimeout))
	defer c.writes.setDeadline(time.Time{})
	for !c.established {
		var err error
		switch {
		case c.broken:
			err = syscall.ECONNREFUSED
		case c.writes.expired() != nil:
			err = syscall.ETIMEDOUT
		default:
			err = ctx.Err()
		}
		if err != nil {
			c.broken = true
			return nil, err
		}
		c.writes.Wait()
	}
	m.conns[c] = true
	return c, nil
}

// onHandshake handles one of the three steps of the handshake.
func (c *conn) onHandshake(step segmentKind) {
	ln := c.host.machine.tcp[c.local.Port()]
	switch {
	case step == synAck:
		c.established = true
		c.send(segment{kind: synDone})
		c.writes.Broadcast()
	case ln == nil || !ln.serves(c.host) || len(ln.waiting) >= backlog:
		c.abort()
	case step == syn:
		c.send(segment{kind: synAck})
	default:
		c.host.machine.conns[c] = true
		ln.waiting = append(ln.waiting, c)
		ln.reads.Broadcast()
	}
}
