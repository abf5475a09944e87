// Package unixgram is an example of a transport, written against the public API
// alone: Unix datagram sockets, at addresses such as /unix/tmp/bob.sock. It only
// moves datagrams. The dialer adds encryption, reliability and the rest.
package unixgram

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const mtu = 2048 // the least that any system allows

// A Transport has one socket. It must listen before it dials, for a Unix socket
// needs a name to be answered at.
type Transport struct {
	conn   *net.UnixConn
	local  ma.Multiaddr
	reader sync.WaitGroup
}

// Spec says that the transport provides nothing, and has no connections.
func (*Transport) Spec() route.Spec { return route.Spec{Name: "unixgram", MTU: mtu, Datagram: true} }

// Handles accepts /unix/PATH.
func (*Transport) Handles(addr ma.Multiaddr) bool {
	return len(addr) == 1 && addr[0].Code() == ma.P_UNIX
}

func socketOf(addr ma.Multiaddr) *net.UnixAddr {
	return &net.UnixAddr{Net: "unixgram", Name: addr[0].Value()}
}

// Listen binds the socket, and hands each datagram to r.
func (t *Transport) Listen(addr ma.Multiaddr, r route.Receiver) (_ ma.Multiaddr, err error) {
	if t.conn != nil {
		return nil, errors.New("unixgram: already listening")
	}
	t.conn, err = net.ListenUnixgram("unixgram", socketOf(addr))
	if err != nil {
		return nil, err
	}
	t.local = addr
	t.reader.Go(func() {
		for buf := make([]byte, mtu); ; {
			n, from, err := t.conn.ReadFromUnix(buf)
			if err != nil {
				return
			}
			if from == nil { // it has no name, and cannot be answered
				continue
			}
			if source, err := ma.NewComponent("unix", from.Name); err == nil {
				m := message.New(buf[:n])
				m.Context().SetSource(source.Multiaddr())
				m.Context().SetDestination(addr)
				r.Receive(m)
			}
		}
	})
	return addr, nil
}

// Dial sends nothing: it returns the context of messages to addr.
func (t *Transport) Dial(_ context.Context, addr ma.Multiaddr, _ route.Receiver) (*message.Context, error) {
	if t.conn == nil {
		return nil, errors.New("unixgram: listen before dialling")
	}
	link := new(message.Context)
	link.SetSource(t.local)
	link.SetDestination(addr)
	return link, nil
}

// Send writes each message to its destination.
func (t *Transport) Send(batch ...*message.Message) error {
	for _, m := range batch {
		if _, err := t.conn.WriteToUnix(m.Data(), socketOf(m.Context().Destination())); err != nil {
			return err
		}
	}
	return nil
}

// Close removes the socket.
func (t *Transport) Close() error {
	if t.conn == nil {
		return nil
	}
	defer t.reader.Wait()
	return errors.Join(t.conn.Close(), os.Remove(socketOf(t.local).Name))
}
