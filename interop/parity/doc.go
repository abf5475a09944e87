// Package parity holds one table of cases that run on go-libp2p's host and on package libp2phost's,
// and expect the same results. Go-libp2p is the reference: a case says what that really does.
//
// Subtests are named case/host-peer-route, so this runs every case on the reference alone:
//
//	go test ./interop/parity -run 'Parity/./^libp2p-'
package parity
