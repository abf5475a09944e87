package cli

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/service/relay"
	"github.com/missive/missive/internal/socket/certificate"
)

const (
	retryPause = time.Second
	// slowTry is when to say that a try is still going: a silent address takes 10 s to fail.
	slowTry = 2 * time.Second
)

// Wait is the --wait flag of a command that keeps running.
type Wait struct {
	on   bool
	whom string
}

// Add declares the flag. Whom is what the command needs, such as "a relay".
func (w *Wait) Add(cmd *cobra.Command, whom string) {
	w.whom = whom
	cmd.Flags().BoolVar(&w.on, "wait", false, "keep trying until "+whom+" can be reached, instead of failing")
}

// For calls try. With the flag it does so again and again, while that finds nobody there.
func (w *Wait) For(cmd *cobra.Command, try func() error) error {
	if !w.on {
		return try()
	}
	slow := time.After(slowTry)
	for explained := false; ; explained = true {
		outcome := make(chan error, 1)
		go func() { outcome <- try() }()
		var err error
		select {
		case err = <-outcome:
		case <-slow:
			fmt.Fprintf(cmd.ErrOrStderr(), "Waiting for %s.\n", w.whom)
			err = <-outcome
		}
		slow = nil
		if !isAbsent(err) || cmd.Context().Err() != nil {
			return err
		}
		if !explained {
			fmt.Fprintf(cmd.ErrOrStderr(), "Waiting for %s: %s\n", w.whom, Indented(err))
		}
		select {
		case <-time.After(retryPause):
		case <-cmd.Context().Done():
			return err
		}
	}
}

var (
	// absences are what a peer that is down, or going down, causes.
	absences = []error{missive.ErrTimeout, missive.ErrPeerClosed, relay.ErrPeerAbsent}
	// refusals show that somebody is there, whatever became of the other addresses.
	refusals = []error{
		missive.ErrWrongPeer, missive.ErrNotAdmitted, missive.ErrNoMuxer, missive.ErrUnsupported, missive.ErrLimit, certificate.ErrRefused,
	}
)

// isAbsent reports whether err says only that a peer cannot be reached now. The errors of
// several peers come from errors.Join, and then one that is absent is worth waiting for.
func isAbsent(err error) bool {
	if several, ok := err.(interface{ Unwrap() []error }); ok { // only the outermost lists peers
		return slices.ContainsFunc(several.Unwrap(), isAbsent)
	}
	is := func(target error) bool { return errors.Is(err, target) }
	if slices.ContainsFunc(refusals, is) {
		return false
	}
	_, socketFailed := errors.AsType[*net.OpError](err)
	_, unresolved := errors.AsType[*net.DNSError](err)
	return socketFailed || unresolved || slices.ContainsFunc(absences, is)
}
