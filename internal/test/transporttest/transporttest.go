// Package transporttest helps to test a transport with nothing on top of it.
package transporttest

import (
	"testing"

	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// A Recorder is a route.Receiver that keeps what it is given.
type Recorder struct {
	Messages chan *message.Message
	Events   chan route.Event
}

// Record returns a recorder for t's receivers, and closes t when the test ends.
func Record(test testing.TB, t route.Transport) Recorder {
	test.Cleanup(func() { Must(test, t.Close()) })
	return Recorder{make(chan *message.Message, 1024), make(chan route.Event, 1024)}
}

// Receive implements route.Receiver.
func (r Recorder) Receive(batch ...*message.Message) {
	for _, m := range batch {
		r.Messages <- m.Clone()
	}
}

// Notify implements route.Receiver.
func (r Recorder) Notify(e route.Event) { r.Events <- e }

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
