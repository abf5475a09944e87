package missive_test

import (
	"io"
	"net"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

func TestFinalFramesOutlastAnOldTimer(t *testing.T) {
	simulate(t, "tcp", clean, func(p *pair) {
		listener, err := p.bobHost.Listen(p.ctx, "tcp", "127.0.0.1:99")
		must(p, err)
		defer func() { _ = listener.Close() }()
		var conn net.Conn
		addr := ma.StringCast("/ip4/" + p.bobHost.IP().String() + "/tcp/99")
		_, err = p.alice.Router().Dial(p.ctx, []ma.Multiaddr{addr}, route.Need{Props: message.MergeSplit}, func(chain *route.Chain) error {
			conn = chain.Pipe()
			return nil
		})
		must(p, err)
		// The timer is still set for the handshake's limit, which passes after Close.
		must(p, conn.SetWriteDeadline(time.Now().Add(p.alice.Router().Limits().HandshakeTimeout-100*time.Millisecond)))
		written, _ := conn.Write(make([]byte, 32<<20)) // as much as there is room for
		must(p, conn.Close())
		time.Sleep(200 * time.Millisecond)
		theirs, err := listener.Accept()
		must(p, err)
		defer func() { _ = theirs.Close() }()
		if read, err := io.Copy(io.Discard, theirs); int(read) != written {
			p.Errorf("wrote %d bytes, and %d arrived: %v", written, read, err)
		}
	})
}
