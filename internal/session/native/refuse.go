package native

// Refusing what there is no room for. A request is refused by itself. A reliable one-way
// message takes its channel with it, so that none that follows is handled past the hole.

import (
	"errors"
	"fmt"
	"strings"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// maxUnsettled is how many answers may be under way, whatever their size, when a refusal
// joins them that cannot wait for room.
const maxUnsettled = 4096

// limitDetail returns what an ErrLimit says beyond that.
func limitDetail(err error) string {
	return strings.TrimPrefix(err.Error(), route.ErrLimit.Error()+": ")
}

// Close implements route.Closer. The router or a layer closes a channel that is over a limit.
func (c *channel) Close(cause error) {
	if c.err == nil && errors.Is(cause, route.ErrLimit) {
		c.quit(pb.Reset_LIMIT, limitDetail(cause), cause)
	}
}

func (in *inbox) sendRefusal(number uint64, why string) {
	in.spend(number)
	if err := in.push(failure, number, []byte(fault.RefusalPrefix+why), 0); err != nil {
		in.hop.Fail(err)
	}
}

// Deadlock implements budget.Screen.
func (in *inbox) Deadlock(head []byte) string {
	switch q := in.quota; {
	case len(head) == 0 || head[0] != request || q == nil:
	case q.Held() > 0 && q.Stuck():
		return q.Deadlock()
	case q.Held() == 0 && q.BlocksPeer() && in.s.callingBack > 0:
		return "the handlers that have the memory seem to wait for this request"
	}
	return ""
}

// Refuse implements budget.Screen.
func (in *inbox) Refuse(head []byte, why string) bool {
	kind, number, _, err := in.readRecord(head)
	switch {
	case err != nil || in.err != nil:
		return false
	case kind != request:
		return !in.terms.Require.Has(message.Reliable)
	case !in.hasRoom() && in.sent-in.settled >= maxUnsettled:
		return false
	}
	in.sendRefusal(number, why)
	return true
}

// Deadlock implements budget.Screen. Replies wait only for each other.
func (*sender) Deadlock([]byte) string { return "" }

// Refuse implements budget.Screen.
func (c *sender) Refuse(head []byte, why string) bool {
	kind, number, _, err := c.readRecord(head)
	if err != nil || kind != reply && kind != failure {
		return false
	}
	if pending := c.calls.get(number); pending != nil {
		c.complete(pending, nil, fmt.Errorf("the reply is %w: %s", route.ErrLimit, why))
	}
	return true
}
