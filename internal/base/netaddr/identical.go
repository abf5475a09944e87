package netaddr

import ma "github.com/multiformats/go-multiaddr"

// Identical reports whether a and b are one address in memory, and not merely equal.
func Identical(a, b ma.Multiaddr) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }
