package missive_test

import (
	"bytes"
	"fmt"
	"net"
	"testing"
	"testing/synctest"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/route"
	"github.com/missive/missive/transport/quic"
	"github.com/missive/missive/transport/udp"
)

func sharedPort(h *missivetest.Host) []string {
	return []string{fmt.Sprintf("/ip4/%v/udp/4001/quic-v1", h.IP()), fmt.Sprint(h.IP(), ":4001")}
}

func sharedLoopbackPort(t *testing.T) []string {
	t.Helper()
	free, err := net.ListenPacket("udp4", "127.0.0.1:0")
	must(t, err)
	defer free.Close()
	port := fmt.Sprint("/ip4/127.0.0.1/udp/", free.LocalAddr().(*net.UDPAddr).Port)
	return []string{port + "/noise", port + "/quic-v1"}
}

func TestConfiguredTransportsShareAPort(t *testing.T) {
	for _, c := range []struct {
		mtu  int // of the user's UDP transport, if there is one
		quic bool
	}{{1400, false}, {0, true}, {1400, true}, {1200, false}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := missivetest.NewNetwork(missivetest.Link{Delay: rtt / 2})
				host := network.Host()
				key, _, _ := crypto.GenerateEd25519Key(nil)
				config := missive.Config{Key: key, Network: host, Listen: sharedPort(host)}
				if c.quic {
					config.Transports = append(config.Transports, quic.New(quic.Config{Key: key, Network: host}))
				}
				if c.mtu > 0 {
					config.Transports = append(config.Transports, udp.New(udp.Config{MTU: c.mtu, Network: host}))
					network.SetFilter(func(p missivetest.Packet) bool {
						if p.From.Port() == 4001 && len(p.Data) > c.mtu {
							t.Errorf("a packet of %d bytes left the port", len(p.Data))
						}
						return true
					})
				}
				bob := newNode(t, config)
				bob.Handle("/echo", echo)
				for _, transport := range []string{"noise", "quic-v1"} {
					alice, data := newNode(t, missive.Config{Network: network.Host()}), numbered(0, 100_000)
					if reply, err := alice.Request(t.Context(), over(transport, bob.Addr()), "/echo", data); err != nil || !bytes.Equal(reply, data) {
						t.Errorf("over %s: a reply of %d bytes, error %v", transport, len(reply), err)
					}
				}
				if lost := bob.Stats().Drops["send_failed"]; lost > 0 {
					t.Errorf("%d packets could not be sent", lost)
				}
			})
		})
	}
}

func TestAPortTooNarrowForQUIC(t *testing.T) {
	host := missivetest.NewNetwork(missivetest.Link{}).Host()
	_, err := missive.New(missive.Config{Network: host, Listen: sharedPort(host), Transports: []route.Transport{udp.New(udp.Config{MTU: 1199, Network: host})}})
	wantText(t, err, "MTU")
}
