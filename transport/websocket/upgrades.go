package websocket

import (
	"container/list"
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/route"
)

// Limits of a listener's connections that are not yet WebSockets. The router's apply after that.
const (
	upgradeTimeout = 10 * time.Second
	maxUpgrades    = 1024
	// stallTimeout is far more than an upgrade takes, and leaves a dialer that waited so long
	// time for its own.
	stallTimeout = upgradeTimeout / 2
)

// upgrades is a listener that bounds the connections that are still HTTP. At the limit it
// stops accepting, and newcomers wait in the system's backlog. Only one that has stalled
// gives way to them, so that a few such cannot lock others out.
type upgrades struct {
	net.Listener
	receiver route.Receiver

	mu       sync.Mutex
	changed  wait.Cond
	closed   bool
	running  list.List // of upgrade, oldest first
	elements map[*socket]*list.Element
}

type upgrade struct {
	socket *socket
	began  time.Time
}

func (u *upgrades) Accept() (net.Conn, error) {
	c, err := u.Listener.Accept()
	if err != nil {
		return nil, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for u.running.Len() == maxUpgrades && !u.closed {
		u.makeRoom()
	}
	if u.closed {
		_ = c.Close() // never used
		return nil, net.ErrClosed
	}
	s := newSocket(c)
	u.elements[s] = u.running.PushBack(upgrade{s, time.Now()})
	return s, nil
}

// makeRoom waits for a change, or else ends the oldest upgrade once that has stalled.
func (u *upgrades) makeRoom() {
	oldest := u.running.Front().Value.(upgrade)
	if left := stallTimeout - time.Since(oldest.began); left > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), left)
		defer cancel()
		_ = u.changed.Wait(ctx, &u.mu) // the caller looks again
		return
	}
	u.remove(oldest.socket)
	_ = oldest.socket.Close() // it may be closed already
	netconn.Drop(u.receiver, drop.HandshakeLimit)
}

// track is the server's ConnState.
func (u *upgrades) track(c net.Conn, state http.ConnState) {
	if state == http.StateHijacked || state == http.StateClosed {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.remove(bare(c))
	}
}

func (u *upgrades) remove(s *socket) {
	if element := u.elements[s]; element != nil {
		u.running.Remove(element)
		delete(u.elements, s)
		u.changed.Broadcast()
	}
}

func (u *upgrades) Close() error {
	u.mu.Lock()
	u.closed = true
	u.changed.Broadcast()
	u.mu.Unlock()
	return u.Listener.Close()
}
