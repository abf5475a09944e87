package libp2phost

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/event"
)

// emitters are made one by one, and closed together.
type emitters struct {
	bus  event.Bus
	made []event.Emitter
	err  error // of making them
}

// emitter sets emit to what puts events of its type on the bus.
func emitter[E any](all *emitters, emit *func(E), options ...event.EmitterOpt) {
	e, err := all.bus.Emitter(new(E), options...)
	all.made = append(all.made, e)
	all.err = errors.Join(all.err, err)
	*emit = func(evt E) { _ = e.Emit(evt) } // fails only once closed
}

func (all *emitters) close() (err error) {
	for _, e := range all.made {
		err = errors.Join(err, e.Close())
	}
	return err
}
