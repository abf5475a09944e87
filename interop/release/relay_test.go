package main

import "testing"

// eachMix runs a test for each way of filling three parts with both versions. A subtest
// is named for the dialer, the relay and the listener.
func eachMix(t *testing.T, test func(t *testing.T, dialing, relaying, listening version)) {
	bothWays(t, func(t *testing.T, a, b version) {
		for _, mix := range [][3]version{{a, b, a}, {a, a, b}, {a, b, b}} {
			parallel(t, mix[0].name+"-"+mix[1].name+"-"+mix[2].name, func(t *testing.T) { test(t, mix[0], mix[1], mix[2]) })
		}
	})
}

func TestRelay(t *testing.T) {
	eachMix(t, func(t *testing.T, dialing, relaying, listening version) {
		relay := relaying.start(t, "relay")
		dialer := dialing.startPeer(t, Settings{NoHolePunching: true})
		listener := listening.startPeer(t, Settings{NoHolePunching: true, Relay: relay.address()})
		converse(dialer, listener, "p2p-circuit")
		relay.stop()
	})
}

func TestLeavingARelay(t *testing.T) {
	eachMix(t, func(t *testing.T, dialing, relaying, listening version) {
		relay := relaying.start(t, "relay", "--addr", onUDP)
		dialer, listener := dialing.startPeer(t, Settings{}), listening.startPeer(t, Settings{Relay: relay.address()})
		dialer.run("send/burst", listener.addr) // while the ends move by themselves
		dialer.do("ConnectDirect", listener.addr)
		relay.stop()
		dialer.run("request/sizes", listener.addr)
		listener.run("request/sizes", dialer.addr)
	})
}
