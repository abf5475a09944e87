package webtransport

// TLS proves no peer here. So the session's first stream carries libp2p's Noise handshake, in which the
// listener vouches for its certificates. Anybody in between would have had to show another.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	"github.com/libp2p/go-libp2p/p2p/security/noise/pb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/missive/missive/route"
)

// multiselectField is the Noise extension by which each end says that it is a Missive node. The
// list of muxers would not do: some js-libp2p fail on one that they lack, though they need none.
const multiselectField = 1032

// extensions is one end's part in the exchange of Noise extensions.
type extensions struct {
	served, dialled []certHash // the listener's, and the dialer's
	peerIsMissive   bool
}

func (e *extensions) Send(context.Context, net.Conn, peer.ID) *pb.NoiseExtensions {
	ours := new(pb.NoiseExtensions)
	for _, hash := range e.served {
		ours.WebtransportCerthashes = append(ours.WebtransportCerthashes, []byte(hash))
	}
	ours.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, multiselectField, protowire.VarintType), 1))
	return ours
}

func (e *extensions) Received(_ context.Context, _ net.Conn, theirs *pb.NoiseExtensions) error {
	for _, hash := range e.dialled {
		if !slices.ContainsFunc(theirs.GetWebtransportCerthashes(), func(vouched []byte) bool { return certHash(vouched) == hash }) {
			return fmt.Errorf("%w: the peer does not vouch for %v", ErrCertificateHash, hash.multiaddr())
		}
	}
	for fields := theirs.ProtoReflect().GetUnknown(); len(fields) > 0; {
		number, kind, size := protowire.ConsumeField(fields) // they have been parsed once
		if number == multiselectField && kind == protowire.VarintType {
			e.peerIsMissive = fields[size-1] != 0
		}
		fields = fields[size:]
	}
	return nil
}

// authenticate runs the handshake as the dialer if e has dialled hashes, and fills in c's context.
func (t *transport) authenticate(ctx context.Context, c *conn, e *extensions) error {
	want, options := route.DialedPeer(ctx), []noise.SessionOption{noise.EarlyData(e, e)}
	if want == "" {
		options = append(options, noise.DisablePeerIDCheck())
	}
	handshake, err := t.noise.WithSessionOptions(options...)
	if err != nil {
		return err
	}
	firstStream, secure := c.session.AcceptStream, handshake.SecureInbound
	if len(e.dialled) > 0 {
		firstStream, secure = c.session.OpenStreamSync, handshake.SecureOutbound
	}
	first, err := firstStream(ctx)
	if err != nil {
		return c.explain(err)
	}
	stream := c.newStream(first)
	secured, err := secure(ctx, streamConn{stream}, want)
	if mismatch, ok := errors.AsType[sec.ErrPeerIDMismatch](err); ok {
		return fmt.Errorf("%w: dialled %s, reached %s", route.ErrWrongPeer, mismatch.Expected, mismatch.Actual)
	}
	if err != nil {
		return err
	}
	tls := c.quic.ConnectionState().TLS
	binding, err := tls.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32) // RFC 9266
	if err != nil {
		return err
	}
	c.link.SetPeer(secured.RemotePeer())
	route.SecurityKey.Set(&c.link, route.Security{Key: secured.RemotePublicKey(), Binding: binding, RTT: c.RTT(), Libp2p: !e.peerIsMissive})
	if !e.peerIsMissive {
		return stream.CloseWrite() // js-libp2p's dial fails if its direction is stopped before it has closed it
	}
	c.negotiation = secured
	return nil
}

// A streamConn is a stream as the Noise library takes it.
type streamConn struct{ *stream }

func (s streamConn) LocalAddr() net.Addr { return s.conn.quic.LocalAddr() }

func (s streamConn) RemoteAddr() net.Addr { return s.conn.quic.RemoteAddr() }
