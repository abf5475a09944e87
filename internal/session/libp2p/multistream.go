package libp2p

// Multistream-select 1.0 on a stream. Nothing is read beyond the last line.

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/missive/missive/internal/wire/fault"
	"github.com/missive/missive/route"
)

const (
	header       = "/multistream/1.0.0"
	refusal      = "na"
	maxLine      = 1024
	maxProposals = 64
)

var errNotMultistream = fmt.Errorf("%w: not multistream-select", route.ErrMalformed)

func appendLine(dst []byte, text string) []byte {
	return append(append(binary.AppendUvarint(dst, uint64(len(text)+1)), text...), '\n')
}

// opening returns the header and the first proposal.
func opening(protocol string) []byte { return appendLine(appendLine(nil, header), protocol) }

// oneByOne reads no further than it is asked to.
type oneByOne struct{ io.Reader }

func (r oneByOne) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r, b[:])
	return b[0], err
}

func readLine(r io.Reader) (string, error) {
	size, err := readSize(oneByOne{r}, maxLine)
	if err != nil {
		return "", err
	}
	line := make([]byte, size)
	if _, err := io.ReadFull(r, line); err != nil {
		return "", err
	}
	text, ended := strings.CutSuffix(string(line), "\n")
	if !ended {
		return "", errNotMultistream
	}
	return text, nil
}

func readHeader(r io.Reader) error {
	line, err := readLine(r)
	if err == nil && line != header {
		return errNotMultistream
	}
	return err
}

// hearChoice follows the opening for protocols[0], proposes the others in turn, and
// returns the index of the one that the peer takes.
func hearChoice(rw io.ReadWriter, protocols []string) (int, error) {
	err := readHeader(rw)
	for i, protocol := range protocols {
		if i > 0 {
			_, err = rw.Write(appendLine(nil, protocol))
		}
		var answer string
		if err == nil {
			answer, err = readLine(rw)
		}
		switch {
		case errors.Is(err, io.EOF):
			return 0, fmt.Errorf("%w: the peer closed it unanswered", fault.ErrReset)
		case err != nil:
			return 0, err
		case answer == protocol:
			return i, nil
		case answer != refusal:
			return 0, errNotMultistream
		}
	}
	return 0, fault.ErrUnsupported
}

// choose answers proposals until one is served. A failure to answer is ignored: a
// peer that has sent its payload and left still wants it delivered.
func choose(rw io.ReadWriter, served func(protocol string) bool) (string, error) {
	if err := readHeader(rw); err != nil {
		return "", err
	}
	_, _ = rw.Write(appendLine(nil, header))
	for range maxProposals {
		protocol, err := readLine(rw)
		if err != nil {
			return "", err
		}
		if served(protocol) {
			_, _ = rw.Write(appendLine(nil, protocol))
			return protocol, nil
		}
		_, _ = rw.Write(appendLine(nil, refusal))
	}
	return "", fmt.Errorf("%w: %d proposals", route.ErrLimit, maxProposals)
}

// longestLine is the most that any implementation reads as a line.
const longestLine = 16 << 10

// A guard says how much may be written before the peer has accepted the protocol. A
// peer that refuses it reads on, and would take bytes that form a line for the next
// proposal. It gives up at the first line that is not well formed, so the guard lets
// everything pass but the newline that would complete that one.
type guard struct {
	head []byte // the first bytes written
	sent int
}

// safe returns how many of the next bytes may be written.
func (g *guard) safe(next []byte) int {
	head := g.headWith(next)
	size, width := binary.Uvarint(head)
	size = uint64(uint32(size))
	switch { // some readers wrap around
	case width == 0 && len(head) == binary.MaxVarintLen32: // there is no telling what they make of it
		return 0
	case width == 0 || size == 0 || size > longestLine:
		return len(next)
	}
	if last := width + int(size) - 1 - g.sent; last >= 0 && last < len(next) && next[last] == '\n' {
		return last
	}
	return len(next)
}

func (g *guard) wrote(b []byte) { g.head, g.sent = g.headWith(b), g.sent+len(b) }

func (g *guard) headWith(next []byte) []byte {
	return append(g.head, next[:min(len(next), binary.MaxVarintLen32-len(g.head))]...)
}
