package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/missive/missive"
)

var errWrongToken = errors.New("wrong token")

// serve sets the handlers that a client calls.
func serve(node *missive.Node) {
	logs := missive.NewRoster[[]string](node, nil, nil)
	note := func(m *missive.Message, line string) {
		logs.Update(m.Peer(), func(lines *[]string) { *lines = append(*lines, line) })
	}
	node.Handle("/echo", func(_ context.Context, m *missive.Message) error { return m.Reply(m.Data()) })
	node.Handle("/whoami", func(_ context.Context, m *missive.Message) error { return m.Reply([]byte(m.Peer().String())) })
	// A request is answered with the lines so far.
	node.Handle("/log", func(_ context.Context, m *missive.Message) error {
		if m.IsRequest() {
			lines, _ := logs.Get(m.Peer())
			return m.Reply([]byte(strings.Join(lines, "\n")))
		}
		note(m, fmt.Sprintf("%.16s", m.Data()))
		return nil
	})
	node.Handle("/fail", func(context.Context, *missive.Message) error {
		return fmt.Errorf("no such user: %w", missive.Code(404))
	})
	node.Handle("/hang", func(ctx context.Context, m *missive.Message) error {
		_, hasDeadline := ctx.Deadline()
		note(m, fmt.Sprint("deadline: ", hasDeadline))
		<-ctx.Done()
		note(m, "stopped")
		return ctx.Err()
	})
	node.Handle("/slow", func(_ context.Context, m *missive.Message) error {
		time.Sleep(200 * time.Millisecond)
		note(m, fmt.Sprintf("%.16s", m.Data()))
		return nil
	})
	node.HandleStream("/copy", func(_ context.Context, s *missive.Stream) error {
		_, err := io.Copy(s, s)
		return err
	})
	node.HandleStream("/break", func(context.Context, *missive.Stream) error { return errors.New("broken") })
}
