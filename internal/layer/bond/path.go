package bond

// A path is the endpoint of one connection, and the owner of its muxer. It sorts the headers that
// arrive: each opens a channel, adds a leg to one, or answers a leg of ours.

import (
	"fmt"
	"time"

	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/layer/conn/multiselect"
	"github.com/missive/missive/internal/layer/conn/path"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// carrierProps are those in which paths may differ. Any other comes from a user's connection
// layer, and channels may rely on it.
var carrierProps = message.Reliable | message.Ordered | message.FlowControl | message.CongestionControl | message.MergeSplit |
	message.Acknowledged | route.Proposed | multiselect.Negotiated | multiplex.Multiplexed

// A Path is one connection of a bond.
type Path struct {
	bond      *Bond
	hop       *route.Hop
	muxer     multiplex.Muxer
	meter     route.Path      // nil if no layer measures the connection
	packets   path.Extensible // nil unless that layer is path
	transport string
	class     Class
	lossy     bool
	unneeded  bool

	// proposed is our legs that the peer has yet to answer.
	proposed map[multiplex.ID]*leg
	signals  *signals // nil until either end has one to send
	// peerSignals is set once the peer has opened its channel for those.
	peerSignals bool

	pathHealth
}

func (b *Bond) addPath(chain *route.Chain) *Path {
	conn := chain.Conn()
	p := &Path{bond: b, muxer: chain.Top().(multiplex.Muxer), transport: chain.Steps()[0].Name}
	p.meter, _ = route.PathKey.Get(conn.Context())
	p.packets, _ = p.meter.(path.Extensible)
	p.extend()
	p.lossy = !chain.Context().Provided().Has(message.Reliable)
	own, _ := route.MuxerKey.Get(conn.Context())
	_, hasDatagrams := own.(route.DatagramMuxer)
	p.class = ClassOf(conn.Remote(), p.lossy || hasDatagrams)
	p.muxer.Serve(p)
	p.hop = chain.Attach(p)
	p.lastCarried = p.hop.Now()
	b.paths = append(b.paths, p)
	return p
}

// Extend says what both ends can do, on any path that has packets.
func (b *Bond) Extend(e path.Extensions) {
	b.extensions = e
	for _, p := range b.paths {
		p.extend()
	}
}

func (p *Path) extend() {
	if p.packets != nil {
		p.packets.Extend(p.bond.extensions)
	}
}

// Chain returns the connection's chain.
func (p *Path) Chain() *route.Chain { return p.hop.Chain() }

// Class returns the path's class.
func (p *Path) Class() Class { return p.class }

// Up takes what arrives outside any channel, which is nothing.
func (*Path) Up(*message.Message) error { return route.ErrMalformed }

// Confirm implements route.Confirmer.
func (p *Path) Confirm() {
	p.bond.owner.Confirm()
	p.bond.wake()
}

// Close implements route.Closer. The muxer closes the legs next.
func (p *Path) Close(cause error) {
	if !p.unneeded {
		p.bond.onPathEnded(p, cause)
	}
}

// close ends a path that is not in use.
func (p *Path) close() {
	p.unneeded = true
	p.bond.remove(p)
	p.hop.Chain().Close(errUnneeded)
}

// An arrival is a header that opens a channel.
type arrival struct {
	path   *Path
	legID  multiplex.ID
	header *pb.StreamHeader
	taken  bool
}

var errNotTheirs = fmt.Errorf("%w: a header for a channel that is not the sender's to open", route.ErrMalformed)

// Header implements multiplex.Owner.
func (p *Path) Header(legID multiplex.ID, header *pb.StreamHeader) error {
	b := p.bond
	b.heard = true
	switch {
	case b.isOurs(legID) != header.GetIsResponse() || legID.Number() == 0:
		return errNotTheirs
	case header.GetIsResponse():
		return p.onLegAnswered(legID, header)
	case b.mobility == fixed: // the fields that follow mean nothing to it
		header.Resumes, header.Origin = nil, nil
	case header.GetKind() == pb.StreamHeader_PATH:
		b.Refuse(legID)
		return p.acceptSignals(legID, header)
	}
	id := legID
	if header.Resumes != nil {
		id = multiplex.ID(header.GetResumes())
		defer b.Refuse(legID)
	}
	switch c := b.channels[id]; {
	case c != nil:
		return c.acceptLeg(p, legID, header)
	case b.used.Has(id): // it has ended, and the control channel says why
		p.muxer.Refuse(legID)
		return nil
	case header.Resumes != nil && (header.Origin == nil || b.isOurs(id)):
		return fmt.Errorf("%w: it resumes a channel that it never had", route.ErrMalformed)
	}
	a := &arrival{path: p, legID: legID, header: header}
	b.arrival = a
	err := b.owner.Header(id, header)
	b.arrival = nil
	if !a.taken {
		p.muxer.Refuse(legID)
	}
	return err
}

func (p *Path) onLegAnswered(legID multiplex.ID, answer *pb.StreamHeader) error {
	l := p.proposed[legID]
	if l == nil { // its channel has ended, or it is for signals
		return nil
	}
	p.forget(l)
	return l.channel.onAnswer(answer)
}

func (p *Path) forget(l *leg) {
	delete(p.proposed, l.id)
	if len(p.proposed) == 0 {
		p.proposed = nil
	}
}

// Refuse keeps a channel from being opened, now or later.
func (b *Bond) Refuse(id multiplex.ID) {
	if err := b.used.Add(id); err != nil {
		b.Close(err)
	}
}

// probeNow asks the connection's own layers for an acknowledgement.
func (p *Path) probeNow(timeout time.Duration) {
	if p.meter != nil && p.hop.Chain().Err() == nil {
		p.meter.Probe(timeout)
	}
}
