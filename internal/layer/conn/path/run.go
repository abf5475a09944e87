package path

// Runs. On a fast, clean path the layers above send frames of several packets, so that they are
// called once for all of them. Such a frame is cut into pieces here, and joined again at the peer.
//
// A frame arrives or is lost whole, as any other. So that little is resent for nothing, and bursts
// stay about as long as the pacer's, runs are used only while losses are rare and the rate is high.

import (
	"encoding/binary"
	"fmt"

	pool "github.com/libp2p/go-buffer-pool"

	"github.com/missive/missive/internal/base/budget"
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/internal/base/ranges"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

const (
	maxRun = 16 << 10
	// A piece begins with its run's 32-bit number, the run's size and its own offset.
	pieceHeader = 4 + 2 + 2
	maxPieces   = 32
	// Runs begin when minLossGap bytes pass between losses, and either the pacer's bursts are
	// minBurst long, or the window is so large that a channel would run out of numbers without
	// them. They end at half of that.
	minLossGap, minBurst, hugeWindow = 128 * maxRun, 3 * maxRun, 8 << 20
	// openRuns is how many runs may be arriving at once, on a path that reorders.
	openRuns = 4
)

// RunGain implements [Extensible].
func (s *stage) RunGain() int {
	if !s.invitesRuns {
		return 0
	}
	frame := s.hop.MTU() - numberSize - frameHeader
	piece := frame - pieceHeader
	return max(maxRun/piece*piece-frame, 0)
}

// runSender is made when the first run is sent.
type runSender struct {
	unsettled   queue.Ring[sentRun]
	firstNumber uint64
}

type sentRun struct {
	receipt message.Receipt // zero once it is settled
	pieces  int             // whose fate is not known
}

// chooseRuns follows each acknowledgement or loss.
func (s *stage) chooseRuns() {
	r := &s.recovery
	window := float64(r.controller.Window())
	burst := window * float64(burstTime) / float64(max(r.rtt.smoothed, 1))
	margin := min(max(burst/minBurst, window/hugeWindow), float64(r.lossGap.bytes())/minLossGap)
	switch {
	case margin < 0.5 || r.ptoCount > 1:
		s.invitesRuns = false
	case margin >= 1 && r.ptoCount == 0:
		s.invitesRuns = s.extensions.Frames
	}
}

// sendPieces sends a message that is too large for a packet, as a run.
func (s *stage) sendPieces(m *message.Message, values message.Values) {
	if s.runs == nil {
		s.runs = new(runSender)
	}
	size, head, body := m.Len(), m.Headers(), m.Body()
	receipt := message.Receipt{To: s.runs, Token: s.runs.firstNumber + uint64(s.runs.unsettled.Len())}
	run := s.runs.unsettled.Add()
	run.receipt = m.Receipt
	for offset := 0; offset < size; {
		if s.packet != nil && s.capacity-len(s.packet) <= padWithin {
			s.sendFull()
		}
		if s.packet == nil {
			s.openPacket(s.hop.MTU())
		}
		n := min(size-offset, s.capacity-len(s.packet)-frameHeader-pieceHeader)
		packet := binary.BigEndian.AppendUint16(append(s.packet, pieceFrame), uint16(pieceHeader+n))
		packet = binary.BigEndian.AppendUint64(packet, receipt.Token<<32|uint64(size)<<16|uint64(offset))
		fromHead := min(n, len(head))
		s.packet = append(append(packet, head[:fromHead]...), body[:n-fromHead]...)
		head, body = head[fromHead:], body[n-fromHead:]
		offset += n
		s.values = values
		s.urgency = prompt
		s.recovery.addReceipt(receipt)
		run.pieces++
	}
}

// Settle takes the fate of one piece.
func (r *runSender) Settle(number uint64, arrived bool) {
	run := r.unsettled.At(int(number - r.firstNumber))
	run.pieces--
	if arrived && run.pieces > 0 {
		return
	}
	receipt := run.receipt
	run.receipt = message.Receipt{}
	for r.unsettled.Len() > 0 && r.unsettled.At(0).pieces == 0 {
		r.unsettled.Drop()
		r.firstNumber++
	}
	receipt.Settle(arrived)
}

// runReceiver is made when the first piece arrives. A run has the slot of its number, until a
// later one takes that.
type runReceiver struct {
	account *budget.Account
	slots   [openRuns]arrivingRun
}

type arrivingRun struct {
	number uint32
	used   bool   // the slot has had a run
	data   []byte // nil once the run is whole, or given up
	got    ranges.Set
}

var (
	errPiece = fmt.Errorf("%w: a piece that does not fit its run", route.ErrMalformed)
	// errGivenUp leaves a packet unacknowledged, or the sender could take its run to have arrived.
	errGivenUp = fmt.Errorf("%w: the piece's run was given up", route.ErrBusy)
)

// onPiece passes a run up as m, once it is whole.
func (s *stage) onPiece(m *message.Message, body []byte) error {
	if len(body) <= pieceHeader {
		return errPiece
	}
	header, piece := binary.BigEndian.Uint64(body), body[pieceHeader:]
	number, size, offset := uint32(header>>32), int(uint16(header>>16)), int(uint16(header))
	if size > maxRun || offset+len(piece) > size {
		return errPiece
	}
	if s.arriving == nil {
		s.arriving = &runReceiver{account: s.account}
	}
	run := s.arriving.find(number, size)
	if run == nil {
		return errGivenUp
	}
	fresh := run.got.Add(uint64(offset), uint64(offset+len(piece)))
	if !fresh || size != len(run.data) || len(run.got) > maxPieces {
		return errPiece
	}
	copy(run.data[offset:], piece)
	if run.got.Next() < uint64(size) {
		return nil
	}
	m.SetData(run.data)
	err := s.hop.Up(m)
	s.arriving.free(run)
	return err
}

// find returns the run with this number, which it adds if need be, or nil if that was given up.
func (r *runReceiver) find(number uint32, size int) *arrivingRun {
	run := &r.slots[number%openRuns]
	if !run.used || int32(number-run.number) > 0 {
		r.free(run)
		*run = arrivingRun{number: number, used: true, data: pool.Get(size), got: run.got[:0]}
		r.account.Add(size)
	}
	if number != run.number || run.data == nil {
		return nil
	}
	return run
}

func (r *runReceiver) free(run *arrivingRun) {
	if run.data != nil {
		r.account.Add(-len(run.data))
		pool.Put(run.data)
		run.data = nil
	}
}

// giveUpRuns frees the runs that lack a piece. Their sender has resent them, or will.
func (s *stage) giveUpRuns() {
	if s.arriving == nil {
		return
	}
	for i := range s.arriving.slots {
		s.arriving.free(&s.arriving.slots[i])
	}
}

// A lossGap is how many bytes are acknowledged between one burst of losses and the next.
type lossGap struct{ current, mean int }

func (g *lossGap) add(acked, bursts int) {
	g.current = min(g.current+acked, 8*minLossGap)
	for range bursts {
		g.mean += (g.current - g.mean) / 4
		g.current = 0
	}
}

func (g *lossGap) bytes() int { return max(g.current, g.mean) }
