package netns

import (
	"fmt"
	"testing"
)

// A Bridge is an Ethernet switch, in a namespace of its own.
type Bridge struct {
	inside *Namespace
	ports  int
}

// NewBridge returns a bridge that lasts until the test ends.
func NewBridge(t testing.TB) *Bridge {
	t.Helper()
	b := &Bridge{inside: New(t)}
	b.inside.Shell("ip link add br0 type bridge; ip link set br0 up")
	return b
}

// Plug gives host a device on the bridge, with an address such as "10.0.1.2/24" or "fd00::2/64".
func (b *Bridge) Plug(host *Namespace, device, addr string) {
	b.inside.t.Helper()
	b.ports++
	b.inside.Shell(fmt.Sprintf("ip link add port%[1]d type veth peer name %[2]s netns %[3]s; ip link set port%[1]d master br0 up", b.ports, device, host.path()))
	host.Shell(fmt.Sprintf("echo 0 >/proc/sys/net/ipv6/conf/%[1]s/accept_dad; ip addr add %[2]s dev %[1]s; ip link set %[1]s up", device, addr))
}
