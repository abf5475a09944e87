// Package netns gives tests network namespaces of their own. It needs Linux, root,
// nsenter, iproute2 and, for rules, nftables.
//
// A namespace has no name: only descriptors hold it, so the kernel removes it even if
// the test is killed.
package netns
