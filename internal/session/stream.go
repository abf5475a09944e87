package session

import (
	"cmp"
	"context"
	"net"
	"sync"

	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/base/stream"
)

// A BaseStream is a [Stream] over a driver. To the blocking stream it adds whose stream it is,
// and the peer's answer to the offer. Stream's methods take the lock, and the others need it.
type BaseStream struct {
	stream.Conn
	lock     sync.Locker
	session  Session
	protocol string
	accepted bool
	refusal  error
}

// Init readies a zero BaseStream. Protocol is the one most wanted.
func (b *BaseStream) Init(s Session, protocol string, lock sync.Locker, driver stream.Driver) {
	b.Conn.Init(lock, driver)
	b.session, b.protocol, b.lock = s, protocol, lock
}

// Accept records that both ends run protocol on the stream.
func (b *BaseStream) Accept(protocol string) {
	b.protocol, b.accepted = protocol, true
	b.WakeReaders()
	b.WakeWriters()
}

// Refuse makes cause the result of Accepted, unless that has one. Fail does the same.
func (b *BaseStream) Refuse(cause error) {
	if b.refusal == nil {
		b.refusal = cause
	}
	b.WakeWriters()
}

// IsAccepted reports whether Accept has been called.
func (b *BaseStream) IsAccepted() bool { return b.accepted }

// ProtocolLocked is Protocol for a caller that has the lock.
func (b *BaseStream) ProtocolLocked() string { return b.protocol }

// Accepted implements Stream.
func (b *BaseStream) Accepted(ctx context.Context) (string, error) {
	b.lock.Lock()
	defer b.lock.Unlock()
	err := b.Await(ctx, func() bool { return b.accepted || b.refusal != nil || b.Cause() != nil })
	switch {
	case b.accepted:
		return b.protocol, nil
	case b.refusal != nil:
		return "", b.refusal
	case b.Cause() != nil:
		return "", b.Cause()
	}
	return "", err
}

// Protocol implements Stream.
func (b *BaseStream) Protocol() string {
	b.lock.Lock()
	defer b.lock.Unlock()
	return b.protocol
}

// Err implements Stream.
func (b *BaseStream) Err() error {
	b.lock.Lock()
	defer b.lock.Unlock()
	return cmp.Or(b.Cause(), b.refusal)
}

// Session implements Stream.
func (b *BaseStream) Session() Session { return b.session }

// LocalAddr implements net.Conn.
func (b *BaseStream) LocalAddr() net.Addr { return netaddr.Of(b.session.Identity().Local) }

// RemoteAddr implements net.Conn.
func (b *BaseStream) RemoteAddr() net.Addr { return netaddr.Of(b.session.Identity().Remote) }
