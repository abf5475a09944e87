package link

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/quic-go/quic-go"

	"github.com/missive/missive"
	"github.com/missive/missive/bench/internal/stats"
	"github.com/missive/missive/internal/tunnel"
	"github.com/missive/missive/missivetest"
)

const (
	tunnelPacket   = 200 // bytes, as of a call or a game
	tunnelEntrance = "127.0.0.1:7000"
	tunnelTarget   = "127.0.0.1:7001"
)

// A tunnel carries each Write to the function that it was opened with. It lasts as
// long as the scene, and is connected when it is returned.
var tunnels = map[string]func(s *scene, arrive func([]byte)) (io.Writer, error){
	missiveTunnel: openTunnel,
	quicDatagrams: openQUICDatagrams,
	libp2pQUIC:    openLibp2pStream,
}

// tunnelled sends 200 packets a second one way, and times those that arrive.
func tunnelled(s *scene) ([]float64, error) {
	const every = time.Second / 200
	var mu sync.Mutex
	var millis []float64
	w, err := tunnels[s.Peer](s, func(packet []byte) {
		mu.Lock()
		defer mu.Unlock()
		millis = append(millis, time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(packet)))).Seconds()*1e3)
	})
	if err != nil {
		return nil, err
	}
	count, packet, start := int(6*s.Time/every)+1, make([]byte, tunnelPacket), time.Now()
	for i := range count {
		due := start.Add(time.Duration(i) * every)
		time.Sleep(time.Until(due))
		binary.BigEndian.PutUint64(packet, uint64(due.UnixNano()))
		if _, err := w.Write(packet); err != nil {
			return nil, err
		}
	}
	time.Sleep(5 * time.Second) // for those under way
	mu.Lock()
	defer mu.Unlock()
	if len(millis) == 0 {
		return nil, errors.New("nothing came through the tunnel")
	}
	return []float64{stats.Quantile(millis, 0.99), 100 * float64(len(millis)) / float64(count)}, nil
}

// own closes c when the scene ends.
func (s *scene) own(c io.Closer) {
	s.workers.Go(func() {
		<-s.ctx.Done()
		_ = c.Close() // the figures are in
	})
}

// openTunnel runs what "missive tunnel" does, from UDP socket to UDP socket.
func openTunnel(s *scene, arrive func([]byte)) (io.Writer, error) {
	far, err := missive.New(missive.Config{Network: s.to, Listen: []string{udpAddr}})
	if err != nil {
		return nil, err
	}
	s.own(far)
	near, err := missive.New(missive.Config{Network: s.from})
	if err != nil {
		return nil, err
	}
	s.own(near)
	server := &tunnel.Server{Target: tunnelTarget, UDP: true, Allow: []peer.ID{near.ID()}, Network: s.to}
	context.AfterFunc(s.ctx, server.Start(far))
	target, err := s.to.ListenPacket(s.ctx, "udp", tunnelTarget)
	if err != nil {
		return nil, err
	}
	s.own(target)
	s.start(func() error {
		for buf := make([]byte, maxDatagram); ; {
			n, _, err := target.ReadFrom(buf)
			if err != nil {
				return err
			}
			arrive(buf[:n])
		}
	})
	entrance, err := s.from.ListenPacket(s.ctx, "udp", tunnelEntrance)
	if err != nil {
		return nil, err
	}
	client := &tunnel.Client{Node: near, Server: far.Addr()}
	s.start(func() error { return client.ForwardUDP(s.ctx, entrance) })
	if err := client.Check(s.ctx); err != nil {
		return nil, err
	}
	return s.from.DialContext(s.ctx, "udp", tunnelEntrance)
}

// openQUICDatagrams sends each packet as one of quic-go's datagrams.
func openQUICDatagrams(s *scene, arrive func([]byte)) (io.Writer, error) {
	f, listener, err := newQUICFlow(s.ctx, s.from, s.to, &quic.Config{EnableDatagrams: true})
	if err != nil {
		return nil, err
	}
	s.own(f)
	s.start(func() error {
		conn, err := listener.Accept(s.ctx)
		for err == nil {
			var packet []byte
			packet, err = conn.ReceiveDatagram(s.ctx)
			if err == nil {
				arrive(packet)
			}
		}
		return err
	})
	conn, err := f.conn()
	time.Sleep(time.Second) // for the server to finish the handshake, even if that meets loss
	return datagramWriter{conn}, err
}

type datagramWriter struct{ conn *quic.Conn }

func (w datagramWriter) Write(packet []byte) (int, error) {
	return len(packet), w.conn.SendDatagram(packet)
}

// openLibp2pStream writes the packets straight to a stream between go-libp2p hosts.
func openLibp2pStream(s *scene, arrive func([]byte)) (io.Writer, error) {
	far, err := s.libp2pHost(s.to)
	if err != nil {
		return nil, err
	}
	near, err := s.libp2pHost(s.from)
	if err != nil {
		return nil, err
	}
	far.SetStreamHandler(messageProtocol, func(stream network.Stream) {
		_, err := stream.Write([]byte{0}) // connected
		for buf := make([]byte, tunnelPacket); err == nil; {
			_, err = io.ReadFull(stream, buf)
			if err == nil {
				arrive(buf)
			}
		}
		s.fail(err)
	})
	if err := near.Connect(s.ctx, peer.AddrInfo{ID: far.ID(), Addrs: far.Network().ListenAddresses()}); err != nil {
		return nil, err
	}
	stream, err := near.NewStream(s.ctx, far.ID(), messageProtocol)
	if err == nil {
		_, err = stream.Read(make([]byte, 1))
	}
	return stream, err
}

func (s *scene) libp2pHost(on *missivetest.Host) (host.Host, error) {
	sockets, err := quicreuse.NewConnManager(quic.StatelessResetKey{}, quic.TokenGeneratorKey{},
		quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) { return sourceIP(on.IP().AsSlice()), nil }),
		quicreuse.OverrideListenUDP(func(network string, addr *net.UDPAddr) (net.PacketConn, error) {
			return on.ListenPacket(s.ctx, network, addr.String())
		}))
	if err != nil {
		return nil, err
	}
	h, err := libp2p.New(
		libp2p.ListenAddrStrings(fmt.Sprintf("/ip4/%v/udp/0/quic-v1", on.IP())),
		libp2p.Transport(libp2pquic.NewTransport), libp2p.QUICReuse(func() *quicreuse.ConnManager { return sockets }),
		libp2p.ResourceManager(&network.NullResourceManager{}), libp2p.DisableRelay(), libp2p.DisableMetrics())
	if err != nil {
		return nil, errors.Join(err, sockets.Close())
	}
	s.workers.Go(func() {
		<-s.ctx.Done()
		_, _ = h.Close(), sockets.Close() // the figures are in
		time.Sleep(time.Minute)           // some of its goroutines leave by timers
	})
	return h, nil
}

type sourceIP net.IP

func (ip sourceIP) PreferredSourceIPForDestination(*net.UDPAddr) (net.IP, error) {
	return net.IP(ip), nil
}
