package native

// Refusing what there is no room for. A request is refused by itself. A reliable one-way
// message takes its channel with it, so that none that follows is handled past the hole.

import (
	"errors"
	"fmt"
	"strings"

	"github.com/missive/missive/internal/layer/conn/multiplex"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/internal/wire/record"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// maxUnackedAnswers is how many answers may be under way, whatever their size, when a refusal
// joins them that cannot wait for room.
const maxUnackedAnswers = 4096

// limitDetail returns what an ErrLimit says beyond that.
func limitDetail(err error) string {
	return strings.TrimPrefix(err.Error(), route.ErrLimit.Error()+": ")
}

// Close implements route.Closer. The router or a layer closes a channel that is over a limit, the
// bond one that has left the byte stream which gave it order, and a muxer one whose header was late.
func (c *channel) Close(cause error) {
	switch {
	case c.err != nil:
	case errors.Is(cause, route.ErrLimit):
		c.reset(pb.Reset_LIMIT, limitDetail(cause), cause)
	case errors.Is(cause, fault.ErrGuarantees):
		c.reset(pb.Reset_GUARANTEES, message.Ordered.String(), cause)
	case errors.Is(cause, multiplex.ErrHeaderLate):
		c.reset(pb.Reset_ABORTED, "", cause)
	}
}

func (in *inbox) sendRefusal(number uint64, text string) {
	in.markSeen(number)
	if err := in.push(record.Failure, number, []byte(text), session.PerMessage{}); err != nil {
		in.hop.Fail(err)
	}
}

// Deadlock implements budget.Screen.
func (in *inbox) Deadlock(head []byte) string {
	_, head, _ = record.CutTimes(head) // nil if it is malformed
	switch q := in.quota; {
	case len(head) == 0 || head[0] != record.Request || q == nil:
	case q.Held() > 0 && q.Stuck():
		return q.Deadlock()
	case q.Held() == 0 && q.BlocksPeer() && in.s.nestedCalls > 0:
		return "the handlers that have the memory seem to wait for this request"
	}
	return ""
}

// Refuse implements budget.Screen.
func (in *inbox) Refuse(head []byte, why string) bool {
	_, head, _ = record.CutTimes(head) // nil if it is malformed
	kind, number, _, err := in.parse(head)
	switch {
	case err != nil || in.err != nil:
		return false
	case kind != record.Request:
		return !in.reliable()
	case !in.hasRoom() && in.sent-in.acked >= maxUnackedAnswers:
		return false
	}
	in.sendRefusal(number, fault.RefusalPrefix+why)
	return true
}

// Deadlock implements budget.Screen. Replies wait only for each other.
func (*sender) Deadlock([]byte) string { return "" }

// Refuse implements budget.Screen.
func (c *sender) Refuse(head []byte, why string) bool {
	kind, number, _, err := c.parse(head)
	if err != nil || !record.IsAnswer(kind) {
		return false
	}
	if pending := c.calls.Get(number); pending != nil {
		c.complete(pending, nil, fmt.Errorf("the reply is %w: %s", route.ErrLimit, why))
	}
	return true
}
