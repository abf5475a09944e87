package main

import (
	"context"
	"errors"
	"time"

	"github.com/missive/missive"
)

// openingScenarios each have to dial, so that their first bytes leave with the handshake.
var openingScenarios = []scenario{
	{"opening/send", noteMessages, sendInOrder(burst(100)[50:])},
	{"opening/request", echo, requestEach(burst(100)[98:])},
	{"opening/replay-safe", echo, requestEach(burst(100)[98:], missive.ReplaySafe)},
	{"opening/unsupported", nil, requestRefused(missive.ErrUnsupported)},
	{"opening/streams", echoStream, streamWithAlternatives},
	{"opening/one-way", noteStream, streamOneWay},
}

// specialScenarios need some help from a test, which runs them by name.
var specialScenarios = []scenario{
	{"disconnect", noteMessages, leave(func(t target) error { return t.node.Disconnect(t.addr.ID()) })},
	{"close", noteMessages, leave(func(t target) error { return t.node.Close() })},
	{"single-stream", echoStream, singleStream},
	{"early-data", echo, requestEach([][]byte{[]byte("early")}, missive.ReplaySafe)},
	{"not-admitted", echo, requestRefused(missive.ErrNotAdmitted)},
	{"no-muxer", echo, requestRefused(missive.ErrNoMuxer)},
}

// finalMessages are what a peer sends just before it leaves.
var finalMessages = append(burst(1000), payload(0, 1<<20))

// leave ends the connection with no Flush. An orderly goodbye from the other end lets
// that finish before its time limit. The test sees whether the final messages arrived.
func leave(end func(target) error) func(context.Context, target) error {
	return func(ctx context.Context, t target) error {
		if err := t.sendAll(ctx, finalMessages); err != nil {
			return err
		}
		return promptly(func() error { return end(t) })
	}
}

// closeTimeout is the nodes' limit for a goodbye, which only a failure reaches.
const closeTimeout = waitLimit / 2

func promptly(end func() error) error {
	began := time.Now()
	err := end()
	if time.Since(began) >= closeTimeout {
		return errors.Join(err, errors.New("the peer did not answer the goodbye"))
	}
	return err
}

func singleStream(ctx context.Context, t target) error {
	s, err := t.node.OpenSingleStream(ctx, t.addr, t.secondChoice())
	if err != nil {
		return err
	}
	return t.wantSecondChoice(ctx, s)
}
