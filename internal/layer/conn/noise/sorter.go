package noise

// Finding a datagram's connection, and answering without one.

import (
	"encoding/binary"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Find returns the connection whose id a datagram has, or nil.
func (l *datagramLayer) Find(m *message.Message) *route.Conn {
	data := m.Data()
	if short(data) || data[0] <= helloIK || data[0] == reset || data[0] > refusal {
		return nil
	}
	return l.conns.withID(receiverID(data))
}

// Sort finds a datagram's connection by its id, and answers those that have none.
func (l *datagramLayer) Sort(p *route.Port, m *message.Message) *route.Conn {
	data := m.Data()
	if short(data) || data[0] < helloXX || data[0] > refusal {
		p.Drop(drop.Malformed)
		return nil
	}
	var c *route.Conn
	switch data[0] {
	case helloXX, helloIK:
		return l.sortHello(p, m)
	case reset:
		c = l.conns.withToken(token(data[1:]))
	default:
		c = l.Find(m)
	}
	if c != nil {
		return c
	}
	p.Drop(drop.UnknownConn)
	if answer := l.resetFor(m.Context().Destination(), data); answer != nil {
		p.Reply(m, answer)
	}
	return nil
}

func (l *datagramLayer) sortHello(p *route.Port, m *message.Message) *route.Conn {
	h, ok := parseHello(m.Data(), minDatagram)
	if !ok {
		p.Drop(drop.Malformed)
		if data := m.Data(); len(data) >= minDatagram && data[1] != version {
			p.Reply(m, refuse(data, otherVersion, version))
		}
		return nil
	}
	source := m.Context().Source()
	if c := l.conns.withToken(l.helloToken(source, h)); c != nil {
		return c
	}
	if p.Refuses(source) {
		p.Reply(m, refuse(m.Data(), listenerFull))
		return nil
	}
	if p.Busy() {
		if cookie, valid := l.checkCookie(source, h.cookie); !valid {
			p.Drop(drop.Unproven)
			p.Reply(m, append(binary.BigEndian.AppendUint64([]byte{cookieReply}, h.id), cookie[:]...))
			return nil
		}
	}
	return p.Accept(m)
}
