package quic

import (
	"context"
	"errors"

	"github.com/missive/missive/internal/prop"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// negotiate passes the bytes of the connection's first stream to r, until it ends,
// if the peer speaks multiselect 2.
func (c *conn) negotiate(ctx context.Context, outbound bool, r route.Receiver) {
	switch security, _ := prop.Secured.Get(&c.ctx); {
	case security.Muxer != prop.Multiselect:
	case outbound: // either fails only with the connection
		c.first, _ = c.quic.OpenStream()
	default:
		c.first, _ = c.quic.AcceptStream(ctx)
	}
	close(c.known)
	if c.first == nil {
		return
	}
	defer context.AfterFunc(ctx, func() { c.first.CancelRead(0) })()
	for buf := make([]byte, 2<<10); ; {
		n, err := c.first.Read(buf)
		if n > 0 {
			m := message.New(buf[:n])
			m.Context().Inherit(&c.ctx)
			r.Receive(m)
		}
		if err != nil {
			return
		}
	}
}

func (c *conn) send(data []byte) error {
	if <-c.known; c.first == nil {
		return errors.New("quic: a message must go on a stream")
	}
	_, err := c.first.Write(data)
	return cause(err)
}
