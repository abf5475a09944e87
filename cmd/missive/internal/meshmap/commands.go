package meshmap

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/kv"
	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/internal/base/pasted"
	"github.com/missive/missive/mesh"
)

const meshCommands = `  set KEY VALUE    on standard input, VALUE is the rest of the line;
                   either may be "quoted" as in Go
  get KEY
  delete KEY
  list [PREFIX]    keys and values, in order
  watch [PREFIX]   the same, and then each change, as set and delete commands
  members          their addresses
  topology         who is linked to whom, for Graphviz
  quit`

// maxMeshLine has room for the largest key and value, with every byte escaped.
const maxMeshLine = 5 * (kv.MaxKey + kv.MaxValue)

var meshArguments = map[string]struct {
	least, most int
	usage       string
}{
	"set": {2, 2, "KEY VALUE"}, "get": {1, 1, "KEY"}, "delete": {1, 1, "KEY"},
	"list": {0, 1, "[PREFIX]"}, "watch": {0, 1, "[PREFIX]"},
	"members": {0, 0, "nothing"}, "topology": {0, 0, "nothing"}, "quit": {0, 0, "nothing"},
}

func checkMeshCommand(words []string) error {
	takes, ok := meshArguments[words[0]]
	if !ok {
		return fmt.Errorf("unknown command %.64q; there are:\n%s", words[0], meshCommands)
	}
	if n := len(words) - 1; n < takes.least || n > takes.most {
		return fmt.Errorf("%s takes %s", words[0], takes.usage)
	}
	return nil
}

// run does a command that has been checked.
func (r *replica) run(words []string) error {
	words = append(words, "") // for a prefix that is left out
	switch key := words[1]; words[0] {
	case "set":
		return r.write(kv.Entry{Key: key, Value: words[2]})
	case "delete":
		return r.write(kv.Entry{Key: key, Deleted: true})
	case "get":
		value, ok := r.data.Get(key)
		if !ok {
			return fmt.Errorf("no key %.64q", key)
		}
		if terminal.Is(r.out) {
			value = terminal.Printable(value)
		}
		r.printf("%s\n", value)
	case "list":
		for _, e := range r.data.List(key) {
			r.printf("%s %s\n", quoteKey(e.Key), quoteValue(e.Value))
		}
	case "watch":
		r.watch(key)
	case "members":
		for _, m := range r.members() {
			r.printf("%s\n", quoteValue(m.Addr.String()))
		}
	case "topology":
		r.printTopology()
	}
	return nil
}

// members gives links that have just been made a moment to be confirmed by both ends, and the
// records of further members, which follow the seed's, a moment to arrive.
func (r *replica) members() []mesh.Member {
	const quietTime = 300 * time.Millisecond
	alone := func(m mesh.Member) bool { return len(m.Neighbours) == 0 }
	count, changed := 0, time.Now()
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		members := r.mesh.Members()
		if len(members) != count {
			count, changed = len(members), time.Now()
		}
		settled := time.Since(changed) >= quietTime && !slices.ContainsFunc(members, alone)
		if count == 1 || settled || time.Now().After(deadline) {
			return members
		}
	}
}

func (r *replica) printTopology() {
	var b strings.Builder
	for _, m := range r.members() {
		id, style := m.Addr.ID(), ""
		if id == r.self {
			style = ", style=bold"
		}
		name := id.String()
		fmt.Fprintf(&b, "\t%q [label=%q%s];\n", name, name[len(name)-6:], style)
		for _, neighbour := range m.Neighbours {
			if id < neighbour {
				fmt.Fprintf(&b, "\t%q -- %q;\n", name, neighbour.String())
			}
		}
	}
	r.printf("graph mesh {\n%s}\n", &b)
}

func (r *replica) runOnce(ctx context.Context, words []string) error {
	if err := r.run(words); err != nil || words[0] != "watch" && len(r.failed) == 0 {
		return err
	}
	select {
	case err := <-r.failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

// runInput runs the commands that it reads. It does not return at the end of the input,
// so that a member can run with none.
func (r *replica) runInput(ctx context.Context, in io.Reader, stderr io.Writer) error {
	quit := make(chan error, 1)
	go func() { // may be left reading, for the process's exit to end
		lines := bufio.NewScanner(pasted.NewReader(in))
		lines.Buffer(nil, maxMeshLine)
		for number := 1; lines.Scan() && ctx.Err() == nil; number++ {
			words, err := splitMeshCommand(lines.Text())
			if err == nil && len(words) > 0 && words[0] == "quit" {
				quit <- nil
				return
			} else if err == nil && len(words) > 0 {
				err = r.run(words)
			}
			if err != nil {
				fmt.Fprintf(stderr, "missive: line %d: %s\n", number, terminal.Printable(err.Error()))
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			quit <- fmt.Errorf("a line of input is over %s", cli.FormatSize(maxMeshLine))
		} else if err != nil {
			quit <- fmt.Errorf("standard input: %w", err)
		}
	}()
	select {
	case err := <-quit:
		return err
	case err := <-r.failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

// splitMeshCommand returns no words for an empty line or a comment.
func splitMeshCommand(line string) (words []string, err error) {
	line = strings.TrimSpace(line)
	if line == "" || line[0] == '#' {
		return nil, nil
	}
	for ; line != ""; line = strings.TrimSpace(line) {
		word, end := line, len(line)
		if line[0] == '"' {
			word, err = strconv.QuotedPrefix(line)
			if err != nil {
				return nil, fmt.Errorf("%.64s is not quoted as in Go", line)
			}
			end = len(word)
			word, _ = strconv.Unquote(word) // QuotedPrefix has checked it
		} else if space := strings.IndexFunc(line, unicode.IsSpace); space >= 0 && len(words) < 2 {
			word, end = line[:space], space
		}
		words = append(words, word)
		line = line[end:]
	}
	words[0] = strings.ToLower(words[0])
	return words, checkMeshCommand(words)
}
