package udpsock

import (
	"log/slog"
	"sync"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/route"
)

// An Observer hears of the troubles that a node's sockets work on through. A transport outside
// a node has a nil one.
type Observer struct {
	logger *slog.Logger
	drop   func(reason string)
	warned sync.Once
}

// Observed is a transport that reports to an [Observer].
type Observed interface {
	// Observe comes before any other use.
	Observe(*Observer)
}

// Observe has those of the transports that are [Observed] warn logger, and count with drop.
// A nil logger hears nothing: most systems have a cap, and scripts read a program's standard error.
func Observe(transports []route.Transport, logger *slog.Logger, drop func(reason string)) {
	o := &Observer{logger: logger, drop: drop}
	for _, t := range transports {
		if observed, ok := t.(Observed); ok {
			observed.Observe(o)
		}
	}
}

// SendFailed counts a failure to send that is treated as a loss on the way.
func (o *Observer) SendFailed() {
	if o != nil {
		o.drop(drop.SendFailed)
	}
}

func (o *Observer) bufferCapped(size int) {
	if o == nil || o.logger == nil {
		return
	}
	o.warned.Do(func() {
		o.logger.Warn("the system caps the UDP receive buffer, so fast transfers may lose packets",
			"bytes", size, "wanted", wantedBuffer, "setting", bufferSetting)
	})
}
