package ilqp

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"math/bits"
	"slices"
	"time"

	"golang.org/x/crypto/cryptobyte"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/envelope"
	"github.com/missive/missive/ilp/internal/jsonx"
)

const (
	// TypeBinaryRequest is the type of an envelope whose data is a Carried Question.
	TypeBinaryRequest = "ilqp_request"
	// PacketField is where the clients of 2017 look for a message's packet.
	PacketField = "ilp"
)

// Carried is the data of a message that carries a packet.
type Carried struct {
	ID     string `json:"id,omitempty"`
	Packet string `json:"ilp"` // in base64
}

// A Question is a binary request for a quote. Its amounts, and its answer's, count the
// smallest units of their ledger.
type Question struct {
	Kind        Kind
	Destination ilp.Address
	Amount      uint64        // the one that is fixed; a request for liquidity has none
	Hold        time.Duration // of the last transfer
}

// An Answer is a binary quote.
type Answer struct {
	Amount uint64        // the one that was asked for
	Hold   time.Duration // of the first transfer

	// In place of Amount, for liquidity:
	Curve     Curve
	Prefix    string // of the destinations that the curve holds for
	ExpiresAt time.Time
}

// ReadQuestion decodes a packet in base64.
func ReadQuestion(packet string) (q Question, err error) {
	kind, body, ok := openPacket(packet)
	if ok && kind != Liquidity && kind != BySource && kind != ByDestination {
		return q, ilp.ErrInvalidBody.Errorf("a packet of type %d is not a request for a quote", kind)
	}
	if !ok || !readText(&body, &q.Destination) || kind != Liquidity && !body.ReadUint64(&q.Amount) || !readHold(&body, &q.Hold) {
		return q, ilp.ErrInvalidBody.Errorf("the message's ilp is not a whole ILQP packet in base64")
	}
	q.Kind = kind
	return q, q.Destination.Validate()
}

// Packet encodes q, in base64.
func (q Question) Packet() string {
	fields := appendPrefixed(nil, q.Destination)
	if q.Kind != Liquidity {
		fields = binary.BigEndian.AppendUint64(fields, q.Amount)
	}
	return sealPacket(q.Kind, appendHold(fields, q.Hold))
}

// AnswerPacket encodes the answer to q, in base64.
func (q Question) AnswerPacket(a Answer) string {
	if q.Kind != Liquidity {
		return sealPacket(q.Kind+1, appendHold(binary.BigEndian.AppendUint64(nil, a.Amount), a.Hold))
	}
	fields := appendCount(nil, len(a.Curve))
	for _, p := range a.Curve {
		fields = appendCoordinate(fields, p.In)
		fields = appendCoordinate(fields, p.Out)
	}
	fields = appendPrefixed(fields, a.Prefix)
	fields = appendHold(fields, a.Hold)
	return sealPacket(q.Kind+1, appendTime(fields, a.ExpiresAt))
}

// ReadAnswer decodes the reply to q. An error packet becomes an [*ilp.Error].
func (q Question) ReadAnswer(packet string) (a Answer, err error) {
	kind, body, ok := openPacket(packet)
	switch {
	case ok && kind == errorPacket:
		return a, readError(body)
	case !ok || kind != q.Kind+1:
		ok = false
	case q.Kind == Liquidity:
		ok = readCurve(&body, &a.Curve) && readText(&body, &a.Prefix) && readHold(&body, &a.Hold) && readTime(&body, &a.ExpiresAt)
	default:
		ok = body.ReadUint64(&a.Amount) && readHold(&body, &a.Hold) && a.Amount > 0
	}
	if !ok || a.Hold < q.Hold {
		return a, ilp.ErrInvalidBody.Errorf("the next connector's packet does not answer the request")
	}
	return a, nil
}

func readCurve(from *cryptobyte.String, into *Curve) bool {
	const pointSize = 16
	var count int
	if !readCount(from, pointSize, &count) {
		return false
	}
	curve := make(Curve, count)
	for i := range curve {
		var point []byte
		from.ReadBytes(&point, pointSize) // readCount saw that it is there
		curve[i] = Point{coordinate(point), coordinate(point[pointSize/2:])}
	}
	*into = curve
	return curve.rises()
}

// appendCoordinate writes an amount of a curve as npm's connectors do, and unlike all other
// amounts: its high half and then its low half, each little-endian.
func appendCoordinate(to []byte, units uint64) []byte {
	return binary.LittleEndian.AppendUint64(to, bits.RotateLeft64(units, 32))
}

func coordinate(data []byte) uint64 { return bits.RotateLeft64(binary.LittleEndian.Uint64(data), 32) }

// Ask gets a binary quote from one connector.
func (q Question) Ask(ctx context.Context, request Requester, connector ilp.Address, hops int) (Answer, error) {
	carried := Carried{Packet: q.Packet()}
	e, err := newRequest(connector, TypeBinaryRequest, carried, hops)
	if err != nil {
		return Answer{}, err
	}
	e, err = request(ctx, withPacket(e, carried.Packet))
	if err != nil {
		return Answer{}, err
	}
	var reply Carried
	if err := jsonx.Unmarshal(e.Data, &reply); err != nil {
		return Answer{}, err
	}
	return q.ReadAnswer(reply.Packet)
}

// withPacket puts a packet where a ledger shows it to the clients of 2017.
func withPacket(e envelope.Envelope, packet string) envelope.Envelope {
	if e.Extra == nil {
		e.Extra = map[string]json.RawMessage{}
	}
	e.Extra[PacketField], _ = jsonx.Marshal(packet) // a string always encodes
	return e
}

// An errorCode is the ILP error that stands for one of ours.
type errorCode struct {
	ours       ilp.Code
	code, name string
}

// errorCodes is searched in both directions. The first is for any error that has no other.
var errorCodes = []errorCode{
	{ilp.ErrInvalidBody, "F00", "Bad Request"},
	{ilp.ErrNoRoute, "F02", "Unreachable"},
	{ilp.ErrUnacceptableAmount, "F03", "Invalid Amount"},
	{ilp.ErrInvalidAmount, "F03", "Invalid Amount"},
	{ilp.ErrUnacceptableExpiry, "R02", "Insufficient Timeout"},
	{ilp.ErrUnavailable, "T00", "Internal Error"},
	{ilp.ErrLedgerNotConnected, "T01", "Ledger Unreachable"},
	{ilp.ErrNoListener, "T01", "Ledger Unreachable"},
	{ilp.ErrTooManyRequests, "T03", "Connector Busy"},
}

func findErrorCode(match func(errorCode) bool) errorCode {
	return errorCodes[max(slices.IndexFunc(errorCodes, match), 0)]
}

// Refuse returns an error reply to e that clients of every generation read: an envelope of
// type error, which also carries an error packet.
func Refuse(e envelope.Envelope, err error) envelope.Envelope {
	reply, ours := e.Refuse(err), jsonx.Refusal(err).Code
	c := findErrorCode(func(c errorCode) bool { return c.ours == ours })
	fields := appendPrefixed([]byte(c.code), c.name)
	fields = appendPrefixed(fields, reply.From)
	fields = appendCount(fields, 0) // forwarded by nobody
	fields = appendTime(fields, time.Now())
	return withPacket(reply, sealPacket(errorPacket, appendPrefixed(fields, reply.Data)))
}

func readError(body cryptobyte.String) error {
	var (
		code                    []byte
		name, by, skipped, data string
		forwarders              int
	)
	ok := body.ReadBytes(&code, len("F00")) && readText(&body, &name) && readText(&body, &by) && readCount(&body, 1, &forwarders)
	for i := 0; ok && i < forwarders; i++ {
		ok = readText(&body, &skipped)
	}
	if !ok || !readTime(&body, new(time.Time)) || !readText(&body, &data) {
		return ilp.ErrInvalidBody.Errorf("the next connector answered with an unreadable error")
	}
	c := findErrorCode(func(c errorCode) bool { return c.code == string(code) })
	return c.ours.Errorf("%.100q answered %q %.100q: %.200q", by, code, name, data)
}
