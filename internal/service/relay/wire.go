// Package relay is libp2p's circuit relay v2: a transport whose connections are
// streams through a relay, the reservations that let others reach a node so, and the
// relay's own service.
package relay

//go:generate go run github.com/missive/missive/internal/tools/protogen relay.proto

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

var (
	terms        = session.Terms{Require: session.Default}
	circuitPart  = ma.StringCast("/p2p-circuit")
	errIsRelayed = errors.New("a relay must be reached directly")
	// ErrPeerAbsent means that the relay has no way to the peer at present.
	ErrPeerAbsent = errors.New("the relay cannot reach the peer")
)

// maxChunk bounds one write to a circuit's stream. The far end sees none of a write until
// all of it has come, and over a slow link it must not take that for silence.
const maxChunk = 16000

// A chunkWriter writes in chunks of at most maxChunk.
type chunkWriter struct{ io.Writer }

func (w chunkWriter) Write(b []byte) (written int, err error) {
	for chunk := range slices.Chunk(b, maxChunk) {
		n, err := w.Writer.Write(chunk)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// ask opens a stream, sends a request and reads the answer. The stream outlives ctx.
func ask(ctx context.Context, s session.Session, protocol string, request, answer proto.Message) (session.Stream, error) {
	stream, err := s.OpenStream(ctx, session.Offer{Protocol: protocol}, terms)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = stream.Reset() }) // the read reports it
	err = delimited.Write(stream, request)
	if err == nil {
		err = delimited.Read(stream, answer)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = stream.Reset() // err is the cause
		return nil, err
	}
	return stream, nil
}

// err returns what a relay means by a status.
func (s Status) err() error {
	switch s {
	case Status_OK:
		return nil
	case Status_RESOURCE_LIMIT_EXCEEDED:
		return fmt.Errorf("%w: it takes no more circuits (%v)", route.ErrLimit, s)
	case Status_RESERVATION_REFUSED:
		return fmt.Errorf("%w: it takes no more reservations (%v)", route.ErrLimit, s)
	case Status_PERMISSION_DENIED:
		return fmt.Errorf("%w (%v)", fault.ErrNotAdmitted, s)
	case Status_NO_RESERVATION:
		return fmt.Errorf("%w, which has no reservation there (%v)", ErrPeerAbsent, s)
	case Status_CONNECTION_FAILED:
		return fmt.Errorf("%w (%v)", ErrPeerAbsent, s)
	}
	return fmt.Errorf("%w: status %v", route.ErrMalformed, s)
}

// A voucher is a Voucher as a record.Record.
type voucher struct{ Voucher }

func (*voucher) Domain() string                   { return "libp2p-relay-rsvp" }
func (*voucher) Codec() []byte                    { return []byte{0x03, 0x02} }
func (v *voucher) MarshalRecord() ([]byte, error) { return proto.Marshal(&v.Voucher) }
func (v *voucher) UnmarshalRecord(b []byte) error { return proto.Unmarshal(b, &v.Voucher) }

// checkVoucher also accepts an absent voucher, as the protocol does.
func checkVoucher(sealed []byte, relay, holder peer.ID) error {
	if len(sealed) == 0 {
		return nil
	}
	var v voucher
	envelope, err := record.ConsumeTypedEnvelope(sealed, &v)
	if err != nil || !relay.MatchesPublicKey(envelope.PublicKey) || peer.ID(v.GetRelay()) != relay || peer.ID(v.GetPeer()) != holder {
		return fmt.Errorf("%w: the voucher is not this relay's, for this node", route.ErrMalformed)
	}
	return nil
}
