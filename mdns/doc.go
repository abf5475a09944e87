// Package mdns finds peers on the LAN by multicast DNS, as libp2p does, so that Missive and
// libp2p peers find each other.
//
// A listener calls [Announce]. A dialer sets [Find] as its node's Config.FindPeer, or lists
// the LAN with [Browse]. All three use the host's own interfaces, whatever Config.Network is.
//
// Anybody on the LAN can answer in any peer's name, and only a dial proves who is there. So an
// answer counts only for IP addresses in a subnet of the interface that heard it.
package mdns
