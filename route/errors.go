package route

import (
	"errors"
	"fmt"
	"strings"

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
	// ErrReset is what the calls of a [Stream] match once either end has reset it.
	ErrReset = errors.New("the stream was reset")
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
