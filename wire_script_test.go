package missive_test

// A peer that is scripted from docs/wire.md. It takes Noise from a node's router, and
// writes and reads everything above that by hand.

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/encoding/protowire"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// The first channel ids of an initiator.
const firstLasting, secondLasting, firstTransient = 4, 8, 6

var noiseOnly = route.Need{Props: message.Encrypted | message.MergeSplit}

type script struct {
	*pair
	conn    net.Conn
	in      *bufio.Reader
	totals  map[uint64]uint32 // of credit, by channel
	counted uint64
	control uint64 // the channel on which the node sends its control messages
	packets uint32
}

func (p *pair) scripted(conn net.Conn) *script {
	conn.SetDeadline(time.Now().Add(time.Minute))
	return &script{pair: p, conn: conn, in: bufio.NewReader(conn), totals: map[uint64]uint32{}}
}

// scriptDials connects a stranger to bob.
func (p *pair) scriptDials() *script {
	p.Helper()
	var conn net.Conn
	router := newNode(p, missive.Config{Network: p.net.Host()}).Router()
	_, err := router.Dial(p.ctx, p.to.Multiaddrs(), noiseOnly, func(c *route.Chain) error { conn = c.Pipe(); return nil })
	must(p, err)
	return p.scripted(conn)
}

// scriptListens returns a stranger's TCP address, and a way to accept there.
func (p *pair) scriptListens() (missive.Addr, func() *script) {
	p.Helper()
	n, conns := newNode(p, missive.Config{Network: p.net.Host()}), make(chan net.Conn, 1)
	addr, err := n.Router().Listen(ma.StringCast("/ip4/127.0.0.1/tcp/0"), noiseOnly, func(c *route.Chain) error {
		select {
		case conns <- c.Pipe():
			return nil
		default: // alice has dialled again
			return route.ErrLimit
		}
	})
	must(p, err)
	return missive.AddrOf(n.ID(), addr), func() *script { return p.scripted(<-conns) }
}

// tapped returns an address that leads to bob, and a way to get what alice and bob sent
// to each other inside Noise, once the connection has ended.
func (p *pair) tapped() (missive.Addr, func() (alices, bobs *script)) {
	addr, accept := p.scriptListens()
	var tapes [2]bytes.Buffer
	far, done := p.scriptDials().conn, make(chan struct{}, 2)
	forward := func(to, from net.Conn, tape io.Writer) {
		io.Copy(to, io.TeeReader(from, tape))
		to.Close()
		done <- struct{}{}
	}
	go func() {
		near := accept().conn
		go forward(far, near, &tapes[0])
		forward(near, far, &tapes[1])
	}()
	return addr, func() (alices, bobs *script) {
		<-done
		<-done
		return p.replaying(tapes[0].Bytes()), p.replaying(tapes[1].Bytes())
	}
}

func (p *pair) replaying(tape []byte) *script {
	return &script{pair: p, in: bufio.NewReader(bytes.NewReader(tape))}
}

func uv(numbers ...uint64) (data []byte) {
	for _, n := range numbers {
		data = binary.AppendUvarint(data, n)
	}
	return data
}

func delimited(parts ...[]byte) []byte { return protowire.AppendBytes(nil, slices.Concat(parts...)) }

// encoded allows required fields to be missing.
func encoded(m protobuf.Message) []byte {
	data, _ := protobuf.MarshalOptions{AllowPartial: true}.Marshal(m)
	return data
}

// newerField is what a later version might add to any message.
var newerField = protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "new")

func extended[M protobuf.Message](m M) M {
	m.ProtoReflect().SetUnknown(newerField)
	return m
}

func byName(name string) *pb.ProtocolId   { return &pb.ProtocolId{Name: &name} }
func byStatic(id int64) *pb.ProtocolId    { return &pb.ProtocolId{StaticId: &id} }
func byEphemeral(id int64) *pb.ProtocolId { return &pb.ProtocolId{EphemeralId: &id} }

func multigramRequest(streams ...*pb.StreamHeader) *pb.ConnectionRequest {
	return &pb.ConnectionRequest{
		IsInitiator: new(true), ConnType: pb.ConnectionType_MULTIPLEXED.Enum(),
		SupportedMuxers: []*pb.ProtocolId{byStatic(1)}, StreamRequests: streams,
	}
}

func messagesOn(protocol *pb.ProtocolId) *pb.StreamHeader {
	return &pb.StreamHeader{Protocol: protocol, Kind: pb.StreamHeader_MESSAGES.Enum()}
}

func (s *script) write(data []byte) {
	s.Helper()
	_, err := s.conn.Write(data)
	must(s, err)
}

func (s *script) number() uint64 {
	s.Helper()
	n, err := binary.ReadUvarint(s.in)
	must(s, err)
	return n
}

func (s *script) bytes(n uint64) []byte {
	s.Helper()
	data := make([]byte, n)
	_, err := io.ReadFull(s.in, data)
	must(s, err)
	return data
}

func (s *script) block() []byte { s.Helper(); return s.bytes(s.number()) }

func (s *script) more() bool { _, err := s.in.Peek(1); return err == nil }

func readMessage[M protobuf.Message](s *script, m M) M {
	s.Helper()
	must(s, protobuf.Unmarshal(s.block(), m))
	return m
}

func (s *script) exchange(request *pb.ConnectionRequest) *pb.ConnectionResponse {
	s.Helper()
	s.write(delimited(encoded(request)))
	return readMessage(s, new(pb.ConnectionResponse))
}

// wantEnd checks that the node hangs up in time.
func (s *script) wantEnd(within time.Duration) {
	s.Helper()
	s.conn.SetDeadline(time.Now().Add(within))
	if _, err := io.Copy(io.Discard, s.in); err != nil {
		s.Fatalf("the connection was not ended within %v: %v", within, err)
	}
}

func (s *script) wantProto(got, want protobuf.Message) {
	s.Helper()
	if !protobuf.Equal(got, want) {
		s.Fatalf("got %v\nwant %v", got, want)
	}
}

func (s *script) wantHex(got []byte, want string) {
	s.Helper()
	if hex.EncodeToString(got) != strings.ReplaceAll(want, " ", "") {
		s.Fatalf("got % x\nwant %s", got, want)
	}
}

// Multigram on a byte stream: frame, receipt, multigram, credit, pack.

func multigramFrame(id uint64, header *pb.StreamHeader, payload ...[]byte) []byte {
	if header == nil {
		return slices.Concat(uv(id<<1), slices.Concat(payload...))
	}
	return slices.Concat(uv(id<<1|1), delimited(encoded(header)), slices.Concat(payload...))
}

func (s *script) chunk(id uint64, chunk []byte) []byte {
	s.totals[id] += uint32(len(chunk))
	return delimited([]byte{1}, multigramFrame(id, nil, binary.BigEndian.AppendUint32([]byte{0}, s.totals[id]), chunk))
}

func (s *script) open(id uint64, header *pb.StreamHeader) {
	s.Helper()
	s.write(delimited([]byte{1}, multigramFrame(id, header)))
}

func (s *script) record(id uint64, record string) {
	s.Helper()
	s.write(s.chunk(id, append(uv(uint64(len(record))+1), record...)))
}

// A channelFrame is what the node sent on one channel: a header, or some records.
type channelFrame struct {
	id      uint64
	header  *pb.StreamHeader
	records [][]byte
}

// await skips what the node sends until match holds.
func (s *script) await(match func(channelFrame) bool) channelFrame {
	s.Helper()
	for {
		frame := s.replaying(s.block())
		kind := frame.number()
		if kind == 2 {
			s.counted++
		}
		if kind == 2 || kind == 4 {
			s.conn.Write(delimited(uv(3, s.counted))) // the node may have finished with us
		}
		if kind > 2 {
			continue
		}
		tag := frame.number()
		h := channelFrame{id: tag >> 1}
		if tag&1 == 1 {
			h.header = readMessage(frame, new(pb.StreamHeader))
			if h.header.GetKind() == pb.StreamHeader_CONTROL {
				s.control = h.id
			}
		}
		for data := frame.more() && frame.bytes(5)[0] == 0; data && frame.more(); {
			h.records = append(h.records, frame.bytes(frame.number()-1))
		}
		if match(h) {
			return h
		}
	}
}

func (s *script) awaitHeader() channelFrame {
	s.Helper()
	return s.await(func(h channelFrame) bool { return h.header != nil && h.header.GetKind() != pb.StreamHeader_CONTROL })
}

// awaitControl returns a control message as it was encoded.
func (s *script) awaitControl() []byte {
	s.Helper()
	return s.await(func(h channelFrame) bool { return h.id == s.control && len(h.records) > 0 }).records[0][1:]
}

func (s *script) awaitReset() *pb.Reset {
	s.Helper()
	var control pb.Control
	must(s, protobuf.Unmarshal(s.awaitControl(), &control))
	return control.GetResetChannel()
}

func (s *script) wantRecord(id uint64, want string) {
	s.Helper()
	if got := s.await(func(h channelFrame) bool { return h.id == id && len(h.records) > 0 }).records[0]; string(got) != want {
		s.Fatalf("record %q, want %q", got, want)
	}
}

// wantEcho makes a request on a channel of an echoing protocol.
func (s *script) wantEcho(id uint64) {
	s.Helper()
	s.record(id, "\x01\x07hi")
	s.wantRecord(id, "\x02\x07hi")
}

// A path.

func pathFrame(kind byte, body ...[]byte) []byte {
	whole := slices.Concat(body...)
	return append(binary.BigEndian.AppendUint16([]byte{kind}, uint16(len(whole))), whole...)
}

func (s *script) packet(frames ...[]byte) {
	s.Helper()
	s.write(append(binary.BigEndian.AppendUint32(nil, s.packets), slices.Concat(frames...)...))
	s.packets++
}

// awaitFrame acknowledges the node's packets until one has a frame that matches. It returns
// the frame's body, and the packet's size.
func (s *script) awaitFrame(kind byte, prefix string) (body []byte, size int) {
	s.Helper()
	for buf := make([]byte, 2048); body == nil; {
		n, err := s.conn.Read(buf)
		must(s, err)
		eliciting := false
		for rest := buf[4:n]; len(rest) > 0 && rest[0] != 0; {
			end := 3 + int(binary.BigEndian.Uint16(rest[1:]))
			if rest[0] == kind && bytes.HasPrefix(rest[3:end], []byte(prefix)) {
				body, size = rest[3:end], n
			}
			eliciting, rest = eliciting || rest[0] != 2, rest[end:]
		}
		if eliciting {
			s.packet(pathFrame(2, uv(0, uint64(binary.BigEndian.Uint32(buf))+1, 1)))
		}
	}
	return body, size
}
