package record

import (
	"fmt"
	"time"

	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// maxTime is the longest duration that counts as a limit. A longer one is none.
const maxTime = 365 * 24 * time.Hour

// Times are a record's limits. They are durations, so the two clocks need not agree, and the
// receiver counts them from the record's arrival. Zero is no limit.
type Times struct {
	// Lifetime is how long the record may wait for its handler.
	Lifetime time.Duration
	// Timeout is how long a request's caller waits.
	Timeout time.Duration
}

// Push makes a Timed record of the record m.
func (t Times) Push(m *message.Message) {
	prefix.PushUvarint(m, Micros(t.Timeout))
	prefix.PushUvarint(m, Micros(t.Lifetime))
	m.Push(1)[0] = Timed
}

// CutTimes returns the record that a Timed record holds. Any other is returned as it is.
func CutTimes(record []byte) (t Times, inner []byte, err error) {
	if len(record) == 0 || record[0] != Timed {
		return Times{}, record, nil
	}
	inner = record[1:]
	lifetime, hasLifetime := prefix.Uvarint(&inner)
	timeout, hasTimeout := prefix.Uvarint(&inner)
	if !hasLifetime || !hasTimeout || len(inner) == 0 || inner[0] != OneWay && inner[0] != Request {
		return Times{}, nil, fmt.Errorf("%w: a timed record that holds no message", route.ErrMalformed)
	}
	return Times{Duration(lifetime), Duration(timeout)}, inner, nil
}

// Micros returns a limit as it is sent. It rounds up, so that the receiver never gives up first.
func Micros(d time.Duration) uint64 {
	if d > maxTime {
		return 0
	}
	return uint64((d + time.Microsecond - 1) / time.Microsecond)
}

// Duration returns the limit that a peer has sent.
func Duration(micros uint64) time.Duration {
	if micros > uint64(maxTime/time.Microsecond) {
		return 0
	}
	return time.Duration(micros) * time.Microsecond
}
