package hostwatch

import "log/slog"

// Changes is [Watch] of the operating system, for a goroutine that selects. Changes that come
// while it is busy count as one.
func Changes(logger *slog.Logger) (changed <-chan struct{}, stop func()) {
	signal := make(chan struct{}, 1)
	stop, _ = Watch(nil, Subscriber{Logger: logger, Changed: func() { // cannot fail without SetAddrs
		select {
		case signal <- struct{}{}:
		default:
		}
	}})
	return signal, stop
}
