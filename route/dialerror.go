package route

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/internal/base/netaddr"
)

// An AddrError is why one address of a dial failed.
type AddrError struct {
	Addr ma.Multiaddr
	Err  error
}

func (e *AddrError) Error() string { return fmt.Sprintf("%v: %v", e.Addr, e.Err) }

func (e *AddrError) Unwrap() error { return e.Err }

// cause is the error's text, without the addresses and ids that Addr gives already.
func (e *AddrError) cause() string {
	relay, _ := netaddr.RelayOf(e.Addr)
	if inner, ok := errors.AsType[*DialError](e.Err); ok && relay != "" {
		return "the relay cannot be reached: " + inner.cause()
	}
	text := e.Err.Error()
	if op, ok := errors.AsType[*net.OpError](e.Err); ok {
		bare := op.Err
		if call, ok := errors.AsType[*os.SyscallError](bare); ok {
			bare = call.Err
		}
		text = strings.Replace(text, op.Error(), bare.Error(), 1)
	}
	if relay != "" {
		text = strings.Replace(text, fmt.Sprintf("relay %s: ", relay), "", 1)
	}
	return text
}

// vagueness is least for a failure that somebody has answered with, which is likeliest to be the cause.
func (e *AddrError) vagueness() int {
	_, unplanned := errors.AsType[*PlanError](e.Err)
	_, socketFailed := errors.AsType[*net.OpError](e.Err)
	switch {
	case unplanned || errors.Is(e.Err, ErrNoTransport):
		return 3
	case errors.Is(e.Err, ErrTimeout) || errors.Is(e.Err, errHostFull):
		return 2
	case socketFailed:
		return 1
	}
	return 0
}

// A DialError holds the failure of every address that a dial tried. Its text is the most telling
// cause, and then a line for each address.
type DialError struct{ Attempts []*AddrError }

func (e *DialError) cause() string {
	if len(e.Attempts) == 0 {
		return "no address to dial"
	}
	return slices.MinFunc(e.Attempts, func(a, b *AddrError) int { return a.vagueness() - b.vagueness() }).cause()
}

func (e *DialError) Error() string {
	lines := []string{e.cause()}
	var named peer.ID
	for _, attempt := range e.Attempts {
		where := attempt.Addr.String()
		if relay, at := netaddr.RelayOf(attempt.Addr); relay != "" && relay == named {
			where = fmt.Sprintf("that relay at %v", at)
		} else if relay != "" {
			where = strings.TrimSuffix(fmt.Sprintf("relay %s at %v", relay, at), " at ")
			named = relay
		}
		lines = append(lines, where+": "+attempt.cause())
	}
	return strings.Join(lines, "\n")
}

func (e *DialError) Unwrap() []error {
	errs := make([]error, len(e.Attempts))
	for i, attempt := range e.Attempts {
		errs[i] = attempt
	}
	return errs
}
