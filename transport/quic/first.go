package quic

import (
	"context"
	"errors"

	"github.com/missive/missive/internal/socket/netconn"
	"github.com/missive/missive/route"
)

// negotiate passes the bytes of the connection's first stream to r, until it ends,
// if the peer speaks multiselect 2.
func (c *conn) negotiate(ctx context.Context, outbound bool, r route.Receiver) {
	switch security, _ := route.SecurityKey.Get(&c.ctx); {
	case security.Libp2p:
	case outbound: // either fails only with the connection
		c.first, _ = c.quic.OpenStream()
	default:
		c.first, _ = c.quic.AcceptStream(ctx)
	}
	close(c.firstKnown)
	if c.first == nil {
		return
	}
	defer context.AfterFunc(ctx, func() { c.first.CancelRead(0) })()
	_ = netconn.Pump(c.first, &c.ctx, r.Receive) // the connection's end has the cause
}

func (c *conn) send(data []byte) error {
	<-c.firstKnown
	if c.first == nil {
		return errors.New("quic: a message must go on a stream")
	}
	_, err := c.first.Write(data)
	return cause(err)
}
