package share

import (
	"bufio"
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"lukechampine.com/blake3"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/ticket"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/share/internal/listing"
	"github.com/missive/missive/share/internal/wire"
)

const (
	// helloTimeout is how long a stranger may hold a stream without showing the secret.
	helloTimeout = 10 * time.Second
	// maxSending bounds the getters that are sent pieces at once, since each takes megabytes. The
	// others are told to wait, again and again so that they can tell that from silence.
	maxSending = 16
	waitNotice = sharerSilence / 4
	// gatherSize is how much of small files goes into one write.
	gatherSize = 32 << 10
	// A piece is read to the start of a page. One byte further on, the kernel's copy takes five times as long on an AMD EPYC.
	pageSize = 4 << 10
)

// A Transfer is one getter's visit, as the sharer sees it.
type Transfer struct {
	Peer peer.ID
	// Ended is false when the getter has just shown the ticket.
	Ended bool
	// Sent counts the bytes of files that were sent.
	Sent int64
	// Err is why it ended, or nil if the getter says that it has everything.
	Err error
}

// Serve has node serve the share, until [Share.Close], to any number of getters, of whom 16 fetch
// at a time. It returns the ticket, which holds the node's addresses as they are now. The same
// key, addresses and files give the same ticket.
//
// Report, if not nil, is called as each transfer begins and ends, on that transfer's goroutine.
// It must not close the share.
func (s *Share) Serve(node *missive.Node, report func(Transfer)) (string, error) {
	key, err := node.Key().Raw()
	if err != nil {
		return "", err
	}
	secret := make([]byte, ticket.SecretSize)
	blake3.DeriveKey(secret, "missive share 1 ticket secret", slices.Concat(s.id[:], key))
	text, err := ticket.Ticket{Peer: node.ID(), Addrs: node.Addr().Multiaddrs(), Secret: secret}.Format()
	if err != nil {
		return "", err
	}
	if report == nil {
		report = func(Transfer) {}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return "", errClosed
	}
	protocol := protocolFor(secret)
	node.HandleStream(protocol, func(_ context.Context, stream *missive.Stream) error { return s.handle(stream, secret, report) })
	s.unregister = append(s.unregister, func() { node.HandleStream(protocol, nil) })
	return text, nil
}

var (
	errClosed = errors.New("the share was closed")
	errSecret = errors.New("the ticket's secret is wrong")
)

// begin counts a transfer in, unless the share is closed.
func (s *Share) begin() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return false
	}
	s.transfers.Add(1)
	return true
}

// handle does not heed its handler's context, which ends before a getter's last words are read.
func (s *Share) handle(stream *missive.Stream, secret []byte, report func(Transfer)) error {
	if !s.begin() {
		return stream.Reset()
	}
	defer s.transfers.Done()
	stop := context.AfterFunc(s.life, func() { _ = stream.Reset() }) // it may have ended already
	defer stop()

	var hello wire.Hello
	if err := stream.SetReadDeadline(time.Now().Add(helloTimeout)); err != nil {
		return err
	}
	if err := delimited.Read(stream, &hello); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c := newConn(ctx, stream, "getter", 0) // it may check its disk for hours
	if subtle.ConstantTimeCompare(hello.GetSecret(), secret) != 1 {
		c.writeStatus(errSecret)
		return nil
	}

	report(Transfer{Peer: stream.Peer()})
	sent, err := s.transfer(c)
	if err != nil && s.life.Err() != nil {
		err = errClosed
	}
	report(Transfer{Peer: stream.Peer(), Ended: true, Sent: sent, Err: err})
	return nil
}

func (s *Share) transfer(c *conn) (sent int64, err error) {
	if err := s.sendListing(c); err != nil {
		return 0, c.explain(err)
	}
	if err := c.readStatus(); err != nil {
		return 0, err
	}
	wanted := listing.NewSet(s.listing.Pieces())
	if _, err := io.ReadFull(c.in, wanted); err != nil {
		return 0, err
	}
	lastWord := c.listenForLastWord()
	if err := s.awaitTurn(c); err != nil {
		return 0, reasonOr(<-lastWord, err)
	}
	sent, err = s.sendPieces(c, wanted)
	<-s.sending
	switch {
	case errors.Is(err, ErrInterrupted):
		return sent, reasonOr(<-lastWord, err)
	case err != nil:
		c.writeStatus(err)
		return sent, err
	}
	return sent, <-lastWord
}

func (s *Share) sendListing(c *conn) error {
	c.writeStatus(nil)
	if err := delimited.Write(c, &wire.Header{Entries: uint64(s.listing.Entries()), LeftOut: s.leftOut}); err != nil {
		return err
	}
	_, err := io.Copy(c, s.listing.Reader())
	return err
}

// awaitTurn puts a token in s.sending, unless it fails.
func (s *Share) awaitTurn(c *conn) error {
	notice := time.NewTimer(time.Second) // a shorter wait is not worth a word
	defer notice.Stop()
	for {
		select {
		case s.sending <- struct{}{}:
			c.writeStatus(nil)
			return nil
		case <-c.stream.Done():
			return c.interrupted(io.EOF)
		case <-notice.C:
			if err := delimited.Write(c, &wire.Status{Code: wire.Status_WAIT}); err != nil {
				return err
			}
			notice.Reset(waitNotice)
		}
	}
}

// sendPieces leaves the stream between two pieces if a file fails it.
func (s *Share) sendPieces(c *conn, wanted listing.Set) (sent int64, err error) {
	files := s.paths.NewReader()
	defer files.Close()
	out := bufio.NewWriterSize(c, gatherSize)
	frame := make([]byte, pageSize+listing.PieceSize)[pageSize-1:] // a Status, and a piece
	frame[0] = statusOK
	err = s.listing.Walk(func(e listing.Entry) error {
		for p := range e.Pieces() {
			if !wanted.Has(p.Index) {
				continue
			}
			if err := files.Read(e, p.Offset, frame[1:1+p.Size]); err != nil {
				return err
			}
			if _, err := out.Write(frame[:1+p.Size]); err != nil {
				return err
			}
			sent += int64(p.Size)
		}
		return nil
	})
	return sent, cmp.Or(out.Flush(), err)
}
