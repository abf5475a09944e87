// Package graph is a peer's picture of its mesh: one signed record for each peer, who
// can be reached by them, and what to send each neighbour. It has no lock, goroutine or clock.
//
// A record names only its author's neighbours, so its size does not grow with the mesh,
// and a link counts only if both ends name it.
package graph

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/mesh/internal/wire"
)

// Limits.
const (
	MaxRecords = 16384
	MaxLinks   = 256
	MaxAddrs   = 32
)

// A Tag is short for a peer id. The first peer known under a tag keeps it.
type Tag = uint64

// TagOf returns a peer's tag.
func TagOf(id peer.ID) Tag {
	sum := sha256.Sum256([]byte(id))
	return binary.BigEndian.Uint64(sum[:])
}

// A Record is what a peer has published about itself. It never changes.
type Record struct {
	ID                   peer.ID
	Tag                  Tag
	Incarnation, Version uint64
	Links                []Tag
	Left                 bool
	Dialable             bool
	signed               *wire.Signed
}

// Parse decodes a record, whose claim is for the caller to check.
func Parse(signed *wire.Signed) (*Record, wire.Claim, error) {
	if proto.Size(signed) > wire.MaxHeader {
		return nil, wire.Claim{}, wire.ErrTooLarge
	}
	var body wire.Record
	claim, err := wire.Open(signed, &body)
	switch {
	case err != nil:
		return nil, claim, err
	case len(body.GetLinks()) > MaxLinks || len(body.GetAddrs()) > MaxAddrs:
		return nil, claim, wire.ErrTooLarge
	case body.GetVersion() < body.GetIncarnation():
		return nil, claim, wire.ErrMalformed
	}
	return &Record{
		ID: claim.Author, Tag: TagOf(claim.Author), Incarnation: body.GetIncarnation(), Version: body.GetVersion(),
		Links: body.GetLinks(), Left: body.GetLeft(), Dialable: len(body.GetAddrs()) > 0, signed: signed,
	}, claim, nil
}

// Addrs returns the peer's addresses, but for those that this version cannot read.
func (r *Record) Addrs() (addrs []ma.Multiaddr) {
	var body wire.Record
	_ = proto.Unmarshal(r.signed.GetBody(), &body) // Parse has checked it
	for _, raw := range body.GetAddrs() {
		if addr, err := ma.NewMultiaddrBytes(raw); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
