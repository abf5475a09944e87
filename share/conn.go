package share

// One stream carries a transfer. Each step follows a Status, which may instead say why its sender gives up:
//
//	getter                              sharer
//	Hello                         ──▶
//	                              ◀──   Status, Header, the entries, the pieces' hashes
//	Status, a bit for each piece  ──▶
//	                              ◀──   Status, once it is the getter's turn
//	                              ◀──   Status and a piece, for each that is wanted
//	Status                        ──▶

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"lukechampine.com/blake3"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/share/internal/listing"
	"github.com/missive/missive/share/internal/wire"
)

// protocolFor returns the protocol of the share that has this secret, so that a node can serve several.
func protocolFor(secret []byte) string {
	var tag [8]byte
	blake3.DeriveKey(tag[:], "missive share 1 protocol tag", secret)
	return fmt.Sprintf("/missive/share/1/%x", tag)
}

const (
	statusOK      = 0 // an empty Status, which is its length alone
	maxStatusText = 2 << 10
)

// A conn is either end of a transfer's stream. Its failures match ErrInterrupted.
type conn struct {
	stream *missive.Stream
	other  string        // "sharer" or "getter"
	in     *bufio.Reader // reads the stream through Read

	ctx     context.Context // ends reads
	silence time.Duration   // how long a read may wait, if not zero
}

// newConn returns a conn whose reads end with ctx, which must end.
func newConn(ctx context.Context, stream *missive.Stream, other string, silence time.Duration) *conn {
	c := &conn{stream: stream, other: other, ctx: ctx, silence: silence}
	c.in = bufio.NewReader(c)
	context.AfterFunc(ctx, func() { _ = stream.SetReadDeadline(time.Unix(0, 1)) }) // a closed stream has no read to end
	return c
}

func (c *conn) Read(b []byte) (int, error) {
	var deadline time.Time
	if c.silence > 0 {
		deadline = time.Now().Add(c.silence)
	}
	_ = c.stream.SetReadDeadline(deadline) // Read reports a closed stream
	if c.ctx.Err() != nil {                // after the deadline is set, which may have undone the one that ends reads
		return 0, context.Cause(c.ctx)
	}
	n, err := c.stream.Read(b)
	if err != nil && c.ctx.Err() != nil {
		return n, context.Cause(c.ctx)
	}
	return n, c.interrupted(err)
}

func (c *conn) Write(b []byte) (int, error) {
	n, err := c.stream.Write(b)
	return n, c.interrupted(err)
}

func (c *conn) interrupted(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, missive.ErrUnsupported):
		return fmt.Errorf("the peer does not serve this ticket; it may be hashing still, or have a new one for changed files: %w", err)
	case errors.Is(err, missive.ErrNotAdmitted):
		return err
	case errors.Is(err, io.EOF), errors.Is(err, missive.ErrReset):
		return fmt.Errorf("%w: the %s stopped", ErrInterrupted, c.other)
	}
	return fmt.Errorf("%w: lost the %s: %w", ErrInterrupted, c.other, err)
}

// A peerError is the reason that the other end gave for giving up.
type peerError struct {
	who    string
	status *wire.Status
}

func (e peerError) Error() string {
	return fmt.Sprintf("the %s says: %s", e.who, fault.Printable(e.status.GetText()))
}

func (e peerError) Is(target error) bool {
	code := e.status.GetCode()
	return target == ErrChanged && code == wire.Status_CHANGED || target == errWait && code == wire.Status_WAIT
}

// errWait is matched by the Status of a sharer that has not given up, but is busy.
var errWait = errors.New("the sharer is busy")

// readStatus returns nil if the next step follows.
func (c *conn) readStatus() error {
	status := new(wire.Status)
	if err := delimited.Read(c.in, status); err != nil {
		return err
	}
	if status.GetCode() != wire.Status_OK {
		return peerError{c.other, status}
	}
	return nil
}

// explain returns the reason that the other end left, if a write failed because it gave up.
func (c *conn) explain(err error) error {
	if !errors.Is(err, ErrInterrupted) {
		return err
	}
	return reasonOr(c.readStatus(), err)
}

// reasonOr returns what readStatus has, if that is the other end's reason, and otherwise err.
func reasonOr(status, err error) error {
	if reason, ok := errors.AsType[peerError](status); ok {
		return reason
	}
	return err
}

// listenForLastWord reads the final Status beside the writes, and ends those if it is a reason. A write
// that waits for a peer who has given up would learn of that only by a timeout, if its goodbye is lost.
func (c *conn) listenForLastWord() <-chan error {
	lastWord := make(chan error, 1)
	go func() {
		err := c.readStatus()
		if reasonOr(err, nil) != nil {
			_ = c.stream.SetWriteDeadline(time.Unix(0, 1)) // a closed stream has no write to end
		}
		lastWord <- err
	}()
	return lastWord
}

// writeStatus tells the other end how things went, without any local path. It may be gone.
func (c *conn) writeStatus(err error) {
	status := new(wire.Status)
	if err != nil {
		status.Code, status.Text = wire.Status_FAILED, fault.Clip(listing.WithoutPath(err), maxStatusText)
	}
	if errors.Is(err, ErrChanged) {
		status.Code = wire.Status_CHANGED
	}
	_ = delimited.Write(c, status)
}
