package multistream

import (
	"errors"
	"fmt"
	"io"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/internal/wire/prefix"
)

// maxStreamProposals is how many protocols Choose lets a dialer try.
const maxStreamProposals = 64

// AwaitChoice runs a [Dialer] on rw, to which the [Opening] for protocols[0] has been written.
// It returns the index of the protocol that the peer accepts, and reads nothing beyond that line.
func AwaitChoice(rw io.ReadWriter, protocols ...string) (int, error) {
	d := Dialer{Protocols: protocols}
	err := run(&d, rw, func(reply []byte) error {
		_, err := rw.Write(reply)
		return err
	})
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: the peer closed it unanswered", fault.ErrReset)
	}
	return d.Proposed, err
}

// Choose runs a [Listener] on rw until accept returns true, and reads nothing beyond that line.
// A failure to answer is ignored: a peer that has sent its payload and left still wants it delivered.
func Choose(rw io.ReadWriter, accept func(protocol string) bool) error {
	return run(&Listener{Accept: accept, MaxProposals: maxStreamProposals}, rw, func(reply []byte) error {
		_, _ = rw.Write(reply)
		return nil
	})
}

func run(n Negotiator, r io.Reader, send func([]byte) error) error {
	for {
		size, err := prefix.ReadSize(r, MaxLine)
		if err != nil {
			return err
		}
		line := make([]byte, size)
		if _, err := io.ReadFull(r, line); err != nil {
			return err
		}
		reply, agreed, err := n.Receive(line)
		if reply != nil {
			if err := send(reply); err != nil {
				return err
			}
		}
		if agreed || err != nil {
			return err
		}
	}
}
