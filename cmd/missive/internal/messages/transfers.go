package messages

// Whether what a listener has written of each sender is whole.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"

	"github.com/missive/missive"
	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/hostbridge"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/message"
)

var (
	errTaken     = errors.New("the listener takes one sender, and has had it")
	errRestarted = errors.New("it has started again")
	errStopped   = errors.New("the listener was stopped")
)

// A transferState says what shows that a sender has finished.
//
//	unconfirmed ──▶ confirmed    on the default protocol, by a request
//	unmarked                     anywhere else, and for unreliable messages: only a goodbye does
type transferState int

const (
	unconfirmed transferState = iota
	confirmed
	unmarked
)

// A transfer is what one run of a sender has sent.
type transfer struct {
	state transferState
	bytes int64
	// The session and the channel of its last message.
	session session.Session
	channel *message.Context
}

// transfers follows a listener's senders.
type transfers struct {
	node       *missive.Node
	log        io.Writer
	endsMarked bool // a reliable sender ends with a request
	once       bool
	outcome    chan error // with once, gets how the one transfer ended

	mu      sync.Mutex
	running map[peer.ID]*transfer
	first   peer.ID
	over    bool // the outcome is known
}

func followTransfers(cmd *cobra.Command, node *missive.Node, endsMarked, once bool) *transfers {
	t := &transfers{
		node: node, log: cmd.ErrOrStderr(), endsMarked: endsMarked, once: once,
		outcome: make(chan error, 1), running: map[peer.ID]*transfer{},
	}
	events := node.Presence(cmd.Context())
	go func() { // the events end with the node
		for e := range events {
			if e.Kind == missive.Left && cmd.Context().Err() == nil {
				go t.left(cmd.Context(), e.Peer, e.Err)
			}
		}
	}()
	return t
}

// begin is called before a message is written, and may refuse it.
func (t *transfers) begin(m *missive.Message) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	id, channel := m.Peer(), m.Context().Parent()
	r := t.running[id]
	if r != nil && r.channel == channel {
		return nil
	}
	s := hostbridge.Of(t.node).Newest(id)
	if s == nil { // a handler outlives its session only when the node closes
		return missive.ErrClosed
	}
	if r != nil && r.session.Identity().Instance != s.Identity().Instance {
		t.end(id, errRestarted) // a peer who is back before it was missed does not leave
	}
	if t.once && (t.over || t.first != "" && t.first != id) {
		return errTaken
	}
	if t.running[id] == nil {
		t.running[id], t.first = new(transfer), id
	}
	t.running[id].session, t.running[id].channel = s, channel
	return nil
}

// written is called after a message has been written.
func (t *transfers) written(m *missive.Message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.running[m.Peer()]
	if r == nil { // its sender has started again meanwhile
		return
	}
	r.bytes += int64(len(m.Data()))
	promised := m.Context().Provided()
	switch {
	case !t.endsMarked || !promised.Has(message.Reliable) || r.session.Identity().Libp2p:
		r.state = unmarked
	case m.IsRequest():
		r.state = confirmed
		if t.once && promised.Has(message.Ordered) { // or payloads may yet wait for the handler
			t.end(m.Peer(), nil)
		}
	case promised.Has(message.Ordered):
		r.state = unconfirmed
	}
}

// left ends a sender's transfer once all that arrived has been written, which a slow output may delay.
func (t *transfers) left(ctx context.Context, id peer.ID, cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.running[id]
	if r == nil {
		return
	}
	s := r.session
	t.mu.Unlock()
	err := s.AwaitFinished(ctx)
	t.mu.Lock()
	if err == nil && t.running[id] == r && r.session == s {
		t.end(id, cause)
	}
}

// end forgets a sender's transfer, and reports on it. It needs the lock.
func (t *transfers) end(id peer.ID, cause error) {
	r := t.running[id]
	delete(t.running, id)
	var err error
	if r.state == unconfirmed || r.state == unmarked && !isGoodbye(cause) {
		err = fmt.Errorf("the output is cut short: the sender %s did not finish, after %s: %w", id, cli.FormatSize(r.bytes), cause)
	}
	switch {
	case t.once:
		t.over = true
		t.outcome <- err
	case err != nil:
		fmt.Fprintf(t.log, "missive: %s\n", cli.Indented(err))
	}
}

// stop reports on the transfers that were under way when the node closed. With once, it returns that.
func (t *transfers) stop() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, r := range t.running {
		if r.state == unconfirmed || t.once {
			t.end(id, errStopped)
		}
	}
	select {
	case err := <-t.outcome:
		return err
	default:
	}
	if t.once && !t.over {
		return errors.New("nothing was received")
	}
	return nil
}

// isGoodbye reports whether a peer has closed its connection, which a write of ours may be the first to
// find. The system closes that of a killed program too, and only an established session can tell.
func isGoodbye(cause error) bool {
	if errors.Is(cause, missive.ErrTimeout) || errors.Is(cause, session.ErrRestarted) {
		return false
	}
	return errors.Is(cause, missive.ErrPeerClosed) || errors.Is(cause, net.ErrClosed)
}
