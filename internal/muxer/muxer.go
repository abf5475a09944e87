// Package muxer is what the stream multiplexers behind route.Muxer share, and what their users
// share: a count of unread bytes, an adapter for a library's streams, and the defaults for the
// optional parts of the contract.
package muxer

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// OfTransport returns the muxer of a connection whose transport has streams, or else nil. It
// refuses one that does not encrypt, because no security layer would cover its streams.
func OfTransport(chain *route.Chain) (route.Muxer, error) {
	ctx := chain.Conn().Context()
	m, _ := route.MuxerKey.Get(ctx)
	if m != nil && !ctx.Provided().Has(message.Encrypted) {
		return nil, fmt.Errorf("transport %q has streams of its own, and does not encrypt them", chain.Steps()[0].Name)
	}
	return m, nil
}

// EndCause returns why a connection ended, given the error of its muxer or its reader.
func EndCause(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return route.ErrPeerClosed
	}
	return err
}

// CloseWithError closes m, and tells the peer why if m can.
func CloseWithError(m route.Muxer, cause error) error {
	if closer, ok := m.(route.ErrorCloser); ok {
		return closer.CloseWithError(cause)
	}
	return m.Close()
}

// A codeResetter is a stream that takes libp2p's error codes as they are.
type codeResetter interface{ ResetWithCode(code uint32) error }

// Reset resets s with one of libp2p's codes. A user's stream can be told only of a limit. None of
// these calls fails unless the stream has ended anyway.
func Reset(s route.Stream, code uint32) {
	resetter, takesCode := s.(codeResetter)
	closer, takesCause := s.(route.ErrorCloser)
	switch {
	case takesCode:
		_ = resetter.ResetWithCode(code)
	case takesCause && code == fault.StreamLimit:
		_ = closer.CloseWithError(route.ErrLimit)
	default:
		_ = s.Reset()
	}
}

// ErrNoFlush says that a transport cannot serve a libp2p peer.
var ErrNoFlush = errors.New("a libp2p peer needs a muxer and streams that implement route.Flusher")

// Flush flushes s, or fails with ErrNoFlush.
func Flush(ctx context.Context, s route.Stream) error {
	if flusher, ok := s.(route.Flusher); ok {
		return flusher.Flush(ctx)
	}
	return ErrNoFlush
}

// ResetContext returns a context that ends when the peer resets s, if s can tell.
func ResetContext(s route.Stream) context.Context {
	if watcher, ok := s.(route.ResetWatcher); ok {
		return watcher.ResetContext()
	}
	return context.Background()
}
