package native

import (
	"github.com/missive/missive/internal/base/queue"
	"github.com/missive/missive/message"
)

// valuesMarker is a kind of record that exists only in an inbox. It says that the records after it
// have the next of the queued values. Its size stands for their memory, so flow control bounds that.
const valuesMarker = 0xff

var markerRecord = [64]byte{valuesMarker}

// A valueQueue holds the typed keys that layers have set on an inbox's records. Most records have
// none, or the same as the one before, so it holds only the changes.
type valueQueue struct {
	changes       []message.Values
	current, last message.Values // at the dispatcher's record; at the newest
}

// push queues a change, and returns the bytes that its marker takes up.
func (q *valueQueue) push(values message.Values, records *queue.Records) int {
	q.changes = append(q.changes, values)
	q.last = values
	return records.Push(markerRecord[:])
}

func (q *valueQueue) pop() {
	q.current = q.changes[0]
	q.changes[0] = message.Values{}
	q.changes = q.changes[1:]
}

// clear forgets the changes, for their markers have been dropped.
func (q *valueQueue) clear() {
	q.changes = nil
	q.last = q.current
}
