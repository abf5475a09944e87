package route

import (
	"errors"
	"fmt"
	"strings"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive/message"
)

// Conditions, for errors.Is.
var (
	ErrClosed     = errors.New("closed")
	ErrPeerClosed = errors.New("the peer closed the connection")
	ErrTimeout    = errors.New("the peer did not answer in time")
	ErrWrongPeer  = errors.New("wrong peer")
	ErrLimit      = errors.New("over a limit")
	ErrMalformed  = errors.New("malformed data from the peer")
	// ErrBusy, from Up, refuses a message for now. It is not acknowledged, so a
	// reliable sender tries again. Only a chain over a lossy carrier may return it.
	ErrBusy = errors.New("no room for the message")
)

// A PlanError says that no chain provides what is needed.
type PlanError struct {
	// Over names the carrier, and Has is what it provides.
	Over string
	Has  message.Props
	// Missing is what the nearest chain lacks. MergeSplit there means that boundaries are not kept.
	Missing message.Props
	// Layer is a layer that was asked for by name and cannot be had, or "".
	Layer string
}

func (e *PlanError) Error() string {
	lack := "layer " + fmt.Sprintf("%q", e.Layer)
	if e.Layer == "" {
		lack = strings.Replace(e.Missing.String(), message.MergeSplit.String(), "message boundaries", 1)
	}
	return fmt.Sprintf("no route over %s: need %s, which no chain of registered layers gives there (it offers %v)", e.Over, lack, e.Has)
}

// An AddrError is why one address of a dial failed.
type AddrError struct {
	Addr ma.Multiaddr
	Err  error
}

func (e *AddrError) Error() string { return fmt.Sprintf("%v: %v", e.Addr, e.Err) }

func (e *AddrError) Unwrap() error { return e.Err }

// A DialError holds the failure of every address that a dial tried.
type DialError struct{ Attempts []*AddrError }

func (e *DialError) Error() string {
	if len(e.Attempts) == 0 {
		return "no address to dial"
	}
	causes := make([]string, len(e.Attempts))
	for i, attempt := range e.Attempts {
		causes[i] = attempt.Error()
	}
	return "cannot connect: " + strings.Join(causes, "; ")
}

func (e *DialError) Unwrap() []error {
	errs := make([]error, len(e.Attempts))
	for i, attempt := range e.Attempts {
		errs[i] = attempt
	}
	return errs
}
