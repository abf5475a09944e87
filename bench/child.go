package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"github.com/missive/missive/bench/internal/stack"
)

// roleVariable makes this program a child of another run of it, and names what it is
// to do. The two speak JSON on the child's standard input and output. A child exits when
// its input ends, and leaves its sockets for the system to close.
const roleVariable = "MISSIVE_BENCH_ROLE"

// A role is a child's main function, which it runs for one peer.
type role func(peer string) error

var roles = map[string]role{
	"hub":           serveHub,
	"ticker":        serveTicks,
	"veth-receiver": receiveOverVeth,
	"veth-sender":   sendOverVeth,
	"disturbed":     serveDisturbed,
	"disturber":     disturb,
}

// A child is the parent's handle on such a process.
type child struct {
	role    string
	process *exec.Cmd
	in      io.WriteCloser
	out     *json.Decoder
}

// startChild runs this program in a role, through the wrapping command if there is one.
// The child is killed if ctx ends.
func startChild(ctx context.Context, role, peer string, wrapper ...string) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	command := slices.Concat(wrapper, []string{self, peer})
	c := &child{role: role, process: exec.CommandContext(ctx, command[0], command[1:]...)}
	c.process.Env, c.process.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	c.in, err = c.process.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := c.process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.out = json.NewDecoder(out)
	return c, c.process.Start()
}

// Close waits for the child to exit.
func (c *child) Close() error {
	_ = c.in.Close() // Wait says what went wrong
	if err := c.process.Wait(); err != nil {
		return fmt.Errorf("the %s process: %w", c.role, err)
	}
	return nil
}

// nothing is a question or an answer with no content.
type nothing struct{}

// query asks a child a question, and waits for its answer.
func query[A, Q any](c *child, question Q) (answer A, err error) {
	err = json.NewEncoder(c.in).Encode(question)
	if err == nil {
		err = c.out.Decode(&answer)
	}
	if err != nil {
		return answer, fmt.Errorf("the %s process gave no answer: %w", c.role, err)
	}
	return answer, nil
}

var (
	questions    = json.NewDecoder(os.Stdin)
	errDismissed = errors.New("the parent has no more questions")
)

// answer has a child answer its parent's next question.
func answer[Q, A any](reply func(Q) (A, error)) error {
	var question Q
	switch err := questions.Decode(&question); {
	case errors.Is(err, io.EOF):
		return errDismissed
	case err != nil:
		return err
	}
	a, err := reply(question)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(a)
}

// answerRest answers all remaining questions in one way.
func answerRest[Q, A any](reply func(Q) (A, error)) error {
	for {
		if err := answer(reply); err != nil {
			return err
		}
	}
}

// listenForParent has a child listen, and give the address as its next answer.
func listenForParent(s stack.Stack, sink *stack.Sink) (server stack.Server, err error) {
	err = answer(func(nothing) (string, error) {
		server, err = s.Listen(sink)
		return server.Addr, err
	})
	return server, err
}

// playRole is a child's whole life.
func playRole(name string, args []string) error {
	if roles[name] == nil || len(args) != 1 {
		return fmt.Errorf("%s is for this program's own use: unset it", roleVariable)
	}
	if err := roles[name](args[0]); !errors.Is(err, errDismissed) {
		return err
	}
	return nil
}

// loopInChild calls step on a goroutine of its own for as long as the child lives. If
// step fails the child exits, which its parent reports.
func loopInChild(step func() error) {
	go func() {
		for {
			if err := step(); err != nil {
				exit(err)
			}
		}
	}()
}
