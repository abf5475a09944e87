// Package interop holds the tests that run Missive against unmodified libp2p: go-libp2p
// in every run, and js-libp2p when MISSIVE_JS_LIBP2P is set.
package interop
