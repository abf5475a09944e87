package chaos

import (
	"fmt"
	"time"
)

// A history is what the callers and handlers of two peers saw.
type history struct {
	calls []call // a call's id is its index
	runs  []run
	notes []note
	// healed is when the faults were over for good.
	healed time.Duration
	// seamless says that only paths failed, and never all of them for PeerTimeout. See seamless.go.
	seamless bool
	// closingDrops counts, for each side, the messages that arrived and were dropped
	// because Close or Disconnect ran out of time.
	closingDrops [2]int
	// goroutines holds the stacks of those that outlived the nodes.
	goroutines string

	// slack is how late a call may return, and grace how long a handler may outlast
	// its caller on a healed network.
	slack, grace time.Duration
}

// A node is one life of a peer: a restart keeps the side and the key.
type node struct{ side, life int }

func (n node) String() string { return fmt.Sprintf("%c%d", 'A'+n.side, n.life) }

// A moment has a position in the order of all others, which clocks cannot give: in virtual
// time many share an instant. The zero moment never came.
type moment struct {
	seq int
	at  time.Duration
}

func (m moment) came() bool { return m.seq != 0 }

func (m moment) before(other moment) bool { return m.came() && (!other.came() || m.seq < other.seq) }

// A span is recorded from outside: it begins before the real thing, and ends after it.
type span struct{ begin, end moment }

// touches reports whether some of s may lie between from and to.
func (s span) touches(from, to moment) bool { return from.before(s.end) && s.begin.before(to) }

type method string

const (
	send       method = "Send"
	request    method = "Request"
	stream     method = "OpenStream" // and all that is done with the stream
	connect    method = "Connect"
	open       method = "OpenChannel"
	flush      method = "Flush"
	disconnect method = "Disconnect"
	closeNode  method = "Close"
	handle     method = "Handle"
	unhandle   method = "Handle(nil)"
)

// A mode is a set of options.
type mode string

const (
	ordered    mode = "" // the default
	unordered  mode = "Unordered"
	unreliable mode = "Unreliable"
	datagram   mode = "Unreliable+Unordered"
	replaySafe mode = "ReplaySafe"
	urgent     mode = "Urgent"
	backseat   mode = "Background"
	redundant  mode = "Redundant"
	expiring   mode = "Lifetime" // longer than any run
)

func (m mode) isReliable() bool { return m != unreliable && m != datagram }

func (m mode) isOrdered() bool { return m != unordered && m != datagram }

// A task is what a call asks its handler to do.
type task string

const (
	answer   task = ""
	dawdle   task = "dawdle"
	fail     task = "fail"
	wait     task = "wait" // for ctx
	callBack task = "call back"
	meddle   task = "meddle" // call any method of the node
)

// A need is what a call must get before its deadline, which is ample.
type need string

const (
	needReply   need = "needs a reply"
	needOutcome need = "needs a reply or a refusal"
	needTime    need = "must not time out"
)

// idSize is the length of the id with which each payload begins. A handler that gets less names no call.
const idSize = 8

// A call is one call of a node's method.
type call struct {
	span
	id       int
	node     node
	method   method
	protocol string
	mode     mode
	channel  int // the id of the call that opened its private channel, or zero
	size     int
	task     task
	depth    int // of the calls back that are still to be made
	need     need
	deadline time.Duration
	outcome
}

type outcome struct {
	err      string
	timedOut bool
	dropped  bool // the error is one that the loss of an unreliable request gives
	notRun   bool // it matches ErrNotRun
	// orphaned says that the call was a handler's, whose own caller had left.
	orphaned bool
	// reported holds the protocols of the error's DeliveryErrors, and vague says that
	// it holds something else too.
	reported []string
	vague    bool
	// wrongReply says that the reply, or the handler's error, was not this request's.
	wrongReply bool
	stream     streamEnd
}

// A run is one run of a handler.
type run struct {
	span
	call int
	node node
	// garbled says that the bytes, the protocol or the peer were not those of the call.
	// If the bytes name no call at all, call is -1.
	garbled bool
	stream  streamEnd
}

// A streamEnd is what one end of a stream did and saw.
type streamEnd struct {
	written, read int
	closed        bool // for writing, in good order
	eof           bool
	garbled       bool
}

// A note is for the reader alone: a fault, or a line of a node's log.
type note struct {
	moment
	text string
}

func (c call) accepted() bool { return c.method == send && c.end.came() && c.err == "" }

// A lane is the messages among which order holds.
type lane struct {
	from     node
	protocol string
	mode     mode
	channel  int
}

func (c call) lane() lane { return lane{c.node, c.protocol, c.mode, c.channel} }
