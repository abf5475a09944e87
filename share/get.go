package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/ticket"
	"github.com/missive/missive/internal/direct"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/share/internal/listing"
	"github.com/missive/missive/share/internal/target"
	"github.com/missive/missive/share/internal/wire"
)

const (
	// sharerSilence is how long a sharer that is still connected may send nothing that is due.
	sharerSilence = 2 * time.Minute
	// usualEntrySize is about what an entry takes, with a hash.
	usualEntrySize = 80
	// readAhead is how many verified pieces may wait for the disk.
	readAhead = 12
)

// Get fetches what a ticket names into dir, which it creates if need be, and returns how far it
// got. It takes a ticket as it was pasted.
//
// What dir holds already, whole or in part, is checked by hash and not fetched, whichever ticket
// it came by. If anything else is in the way, Get fails with [ErrConflict] before it fetches.
func Get(ctx context.Context, node *missive.Node, ticketText, dir string, options Options) (Progress, error) {
	t, err := ticket.Parse(ticketText)
	if err != nil {
		return Progress{}, err
	}
	if t.Secret == nil {
		return Progress{}, errors.New("the ticket is a peer's address, and names no share")
	}
	g := &getter{node: node, from: missive.AddrOf(t.Peer, t.Addrs...), options: options.withDefaults()}
	stream, err := node.OpenStream(ctx, g.from, protocolFor(t.Secret))
	if err != nil {
		return Progress{}, fmt.Errorf("cannot reach the sharer: %w", err)
	}
	defer stream.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	g.conn, g.stopReading = newConn(ctx, stream, "sharer", sharerSilence), cancel
	// A sharer that reads nothing must not hold up the end.
	context.AfterFunc(ctx, func() { _ = stream.SetWriteDeadline(time.Now().Add(time.Second)) })

	err = g.get(ctx, t.Secret, cmp.Or(dir, "."))
	g.conn.writeStatus(err)
	return g.progress, err
}

// A getter is one call of Get.
type getter struct {
	node        *missive.Node
	from        missive.Addr
	options     Options
	conn        *conn
	stopReading func()
	paused      bool // for a direct path, which it does once
	progress    Progress
}

func (g *getter) get(ctx context.Context, secret []byte, dir string) error {
	header, err := g.greet(secret)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	list := listing.New(dir)
	defer list.Close()
	folder, err := target.Open(dir, list, target.Options{
		Overwrite: g.options.Overwrite,
		Warn:      g.options.Warn,
		Advance:   func(e listing.Entry, bytes int64) error { return g.advance(ctx, e, bytes) },
	})
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := g.readListing(ctx, header, list, folder); err != nil {
		return err
	}

	g.progress = Progress{Stage: Checking, Files: list.Files, Bytes: list.Bytes}
	if err := folder.Survey(); err != nil {
		return err
	}
	g.expect(ctx, list.Size()+folder.Missing)
	if err := g.ask(folder.Wanted); err != nil {
		return err
	}
	g.progress.Stage = Fetching
	return g.fetch(list, folder)
}

func (g *getter) greet(secret []byte) (*wire.Header, error) {
	if err := delimited.Write(g.conn, &wire.Hello{Secret: secret}); err != nil {
		return nil, err
	}
	if err := g.conn.readStatus(); err != nil {
		return nil, err
	}
	header := new(wire.Header)
	return header, delimited.Read(g.conn.in, header)
}

func (g *getter) readListing(ctx context.Context, header *wire.Header, list *listing.Listing, folder *target.Dir) error {
	g.expect(ctx, int64(min(header.GetEntries(), listing.MaxEntries))*usualEntrySize)
	if err := list.ReadEntries(g.conn.in, header.GetEntries()); errors.Is(err, ErrInterrupted) || ctx.Err() != nil {
		return cmp.Or(err, context.Cause(ctx))
	} else if err != nil {
		return fmt.Errorf("the share is refused: %w", err)
	}
	if err := folder.CheckCapacity(); err != nil {
		return err
	}
	if n := header.GetLeftOut(); n > 0 {
		g.options.Warn(fmt.Errorf("%d of the sharer's files, folders or links are left out; it was told which, and why", n))
	}
	g.expect(ctx, list.Size())
	return list.ReadHashes(g.conn.in)
}

// expect pauses for a direct path if so many bytes are too many for a relay.
// Flow control holds the sharer meanwhile.
func (g *getter) expect(ctx context.Context, bytes int64) {
	if g.paused || bytes <= direct.Allowance {
		return
	}
	g.paused = true
	direct.Await(ctx, g.node, g.from)
}

func (g *getter) advance(ctx context.Context, e listing.Entry, bytes int64) error {
	g.progress.Path = e.Path()
	g.progress.Done += bytes
	if g.progress.Stage == Fetching {
		g.progress.Fetched += bytes
	}
	g.options.Progress(g.progress)
	return context.Cause(ctx)
}

// ask asks for all that is missing at once, and waits for its turn.
func (g *getter) ask(wanted listing.Set) error {
	g.conn.writeStatus(nil)
	if _, err := g.conn.Write(wanted); err != nil {
		return err
	}
	for {
		if err := g.conn.readStatus(); !errors.Is(err, errWait) {
			return err
		}
		g.progress.Stage = Waiting
		g.options.Progress(g.progress)
	}
}

// fetch writes the pieces, while another goroutine reads and verifies them.
func (g *getter) fetch(list *listing.Listing, folder *target.Dir) error {
	verified := make(chan []byte, readAhead)
	var readErr error
	go func() {
		defer close(verified)
		readErr = g.readPieces(list, folder.Wanted, verified)
	}()
	err := folder.Write(func() ([]byte, error) {
		piece, ok := <-verified
		if !ok {
			return nil, readErr
		}
		return piece, nil
	})
	g.stopReading()
	for range verified { // until the goroutine has ended
	}
	return err
}

// readPieces takes turns with enough buffers for the queue, and for a piece at each end of it.
func (g *getter) readPieces(list *listing.Listing, wanted listing.Set, verified chan<- []byte) error {
	buffers := make([]byte, (readAhead+2)*listing.PieceSize)
	next := 0
	return list.Walk(func(e listing.Entry) error {
		for p := range e.Pieces() {
			if !wanted.Has(p.Index) {
				continue
			}
			data := buffers[next:][:p.Size]
			next = (next + listing.PieceSize) % len(buffers)
			if err := g.conn.readStatus(); err != nil {
				return err
			}
			if _, err := io.ReadFull(g.conn.in, data); err != nil {
				return err
			}
			if ok, err := list.Matches(p, data); !ok {
				return e.Wrap(cmp.Or(err, fmt.Errorf("the piece at byte %d does not match its hash: %w", p.Offset, ErrChanged)))
			}
			verified <- data
		}
		return nil
	})
}
