// Package multistream is libp2p's multistream-select 1.0, by which the two ends of a byte
// stream agree on a protocol. Each end sends a header. The dialer then proposes protocols one
// at a time, and the listener echoes the one that it accepts and answers "na" to the others.
// Every line is a record of package prefix that ends in a newline.
//
// A [Dialer] and a [Listener] do no I/O: they take lines and return what to send.
// [AwaitChoice] and [Choose] run them on a stream that blocks.
package multistream

import (
	"fmt"
	"strings"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/route"
)

const (
	// Header is the first line from each end.
	Header = "/multistream/1.0.0"
	// MaxLine is the size of the longest line that is read.
	MaxLine = 1024

	refusal = "na"
)

var (
	errNotMultistream = fmt.Errorf("%w: not multistream-select", route.ErrMalformed)
	// ErrWrongAnswer means that the listener neither echoed a proposal nor refused it.
	ErrWrongAnswer = fmt.Errorf("%w", errNotMultistream)
)

// A Negotiator is either end of a negotiation.
type Negotiator interface {
	// Receive takes the peer's next line, without its length. The reply, if there is one, is
	// to be sent even with an error. After agreement or an error there are no more lines.
	Receive(line []byte) (reply []byte, agreed bool, err error)
}

// Opening returns what a dialer sends first: the header and its first proposal.
func Opening(protocol string) []byte { return append(encode(Header), encode(protocol)...) }

// A Dialer is the end that has sent the [Opening] for Protocols[0]. If the listener refuses
// them all, it fails with fault.ErrUnsupported.
type Dialer struct {
	Protocols []string
	// Proposed is the index of the latest proposal, and so in the end of the agreed protocol.
	Proposed int

	gotHeader bool
}

// Receive implements [Negotiator].
func (d *Dialer) Receive(line []byte) (reply []byte, agreed bool, err error) {
	answer, ok := decode(line, d.gotHeader)
	switch {
	case !ok:
		return nil, false, errNotMultistream
	case !d.gotHeader:
		d.gotHeader = true
		return nil, false, nil
	case answer == d.Protocols[d.Proposed]:
		return nil, true, nil
	case answer != refusal:
		return nil, false, ErrWrongAnswer
	case d.Proposed == len(d.Protocols)-1:
		return nil, false, fault.ErrUnsupported
	}
	d.Proposed++
	return encode(d.Protocols[d.Proposed]), false, nil
}

// A Listener is the end that answers proposals. Once it has refused MaxProposals of them, it
// fails with route.ErrLimit.
type Listener struct {
	// Accept is asked about each proposal, until it returns true.
	Accept       func(protocol string) bool
	MaxProposals int

	gotHeader bool
	refused   int
}

// Receive implements [Negotiator].
func (l *Listener) Receive(line []byte) (reply []byte, agreed bool, err error) {
	proposal, ok := decode(line, l.gotHeader)
	switch {
	case !ok:
		return nil, false, errNotMultistream
	case !l.gotHeader:
		l.gotHeader = true
		return encode(Header), false, nil
	case l.Accept(proposal):
		return encode(proposal), true, nil
	}
	l.refused++
	if l.refused >= l.MaxProposals {
		err = fmt.Errorf("%w: %d proposals", route.ErrLimit, l.refused)
	}
	return encode(refusal), false, err
}

func encode(text string) []byte { return prefix.Append(nil, []byte(text+"\n")) }

// decode returns a line's text, and whether the line is well formed. The first must be the header.
func decode(line []byte, gotHeader bool) (text string, ok bool) {
	text, ok = strings.CutSuffix(string(line), "\n")
	return text, ok && (gotHeader || text == Header)
}
