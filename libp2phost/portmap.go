package libp2phost

import (
	"log/slog"
	"time"

	"github.com/missive/missive/portmap"
)

// The pauses between attempts to find a gateway that maps a port.
const firstMapPause, maxMapPause = 2 * time.Second, 5 * time.Minute

// mapPorts tries until a port is mapped, and then leaves the rest to package portmap until the host closes.
func (h *Host) mapPorts() {
	pause, level := firstMapPause, slog.LevelWarn
	for {
		addrs, changed := h.bridge.DirectAddrs()
		if len(addrs) > 0 {
			stop, err := portmap.Map(h.ctx, h.node)
			if err == nil {
				<-h.ctx.Done()
				stop()
			}
			if h.ctx.Err() != nil {
				return
			}
			h.bridge.Logger().Log(h.ctx, level, "no port is mapped yet", "error", err)
			level = slog.LevelDebug
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, maxMapPause)
		case <-changed:
			pause = firstMapPause
		case <-h.ctx.Done():
			return
		}
	}
}
