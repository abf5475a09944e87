package main

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/txtar"
)

// sample is a module's source. It has the form of a record, so parseRecord compiles it.
const sample = `
-- m --
package m

import "m/internal/core"

const Size, Half = 16, 0.5

func Dial(addr string) (*Node, error)
func Helper()

type Config struct {
	Listen []string
	Port   int
}

type Point struct{ X, private int }

type Node struct {
	*core.Base
	state int
}

func (n *Node) Close() error

type Key[T any] struct{}

func (Key[T]) Get() T
func NewKey[T any](names ...string) Key[T]

type Option interface{ apply(*Node) }
type flag int

func (flag) apply(*Node)

const Urgent flag = 1

type Failure = core.Failure
type Message core.Message
-- m/internal/core --
package core

type Base struct{}

func (*Base) Promoted()

type Failure struct {
	Text   string
	Detail *Detail
}

func (*Failure) Error() string

type Detail struct{ Code int }
type Message struct{ Data []byte }

func (*Message) NotInherited()

type Unreached struct{ Field int }
-- m/extra --
package extra

func Extra()
`

// recordOf compiles source, records its public packages, and reads the record back.
func recordOf(t *testing.T, source string) *apidiff.Module {
	t.Helper()
	module, err := parseRecord([]byte(source), nil)
	if err != nil {
		t.Fatal(err)
	}
	public := module.Packages[:0]
	for _, pkg := range module.Packages {
		if !isInternal(pkg.Path()) {
			public = append(public, pkg)
		}
	}
	text, err := render(public)
	if err != nil {
		t.Fatal(err)
	}
	module, err = parseRecord(text, nil)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return module
}

func TestChanges(t *testing.T) {
	for _, c := range []struct{ name, old, new, broken, added string }{
		{"removed function", "func Helper()", "", "Helper: removed", ""},
		{"changed signature", "addr string", "addr string, port int", "Dial: changed", ""},
		{"removed field", "Port   int", "", "Config.Port: removed", ""},
		{"removed method", "func (n *Node) Close() error", "", "Close: removed", ""},
		{"removed package", "-- m/extra --", "-- m/internal/extra --", "package m/extra: removed", ""},
		{"changed constant", "16, 0.5", "16, 0.25", "Half: value changed", ""},
		{"changed generic", "Get() T", "Get() *T", "Get: changed", ""},
		{"narrowed constraint", "NewKey[T any]", "NewKey[T comparable]", "NewKey: changed", ""},
		{"no longer comparable", "X, private int", "X int; private []int", "comparable", ""},
		{"no longer an option", "func (flag) apply(*Node)", "", "no longer implements", ""},
		{"field behind an alias", "Text   string", "", "Failure.Text: removed", ""},
		{"method behind an alias", "func (*Failure) Error() string", "", "Error: removed", ""},
		{"type behind a type behind an alias", "Code int", "Code string", "Detail.Code: changed", ""},
		{"field behind a definition", "Data []byte", "Data string", "Message.Data: changed", ""},
		{"promoted method", "func (*Base) Promoted()", "", "Promoted", ""},

		{"added function", "func Helper()", "func Helper(); func More()", "", "More: added"},
		{"added package", "func Extra()", "func Extra()\n-- m/more --\npackage more", "", "package m/more: added"},
		{"added field behind an alias", "Code int", "Code, More int", "", "Detail.More: added"},

		{"renamed parameter", "addr string", "to string", "", ""},
		{"unexported field", "state int", "other, more string", "", ""},
		{"unexported method", "apply(*Node)", "set(int)", "", ""},
		{"internal type that nobody reaches", "Field int", "", "", ""},
		{"internal method that nobody reaches", "func (*Message) NotInherited()", "", "", ""},
		{"renamed internal package", "core", "kernel", "", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			if !strings.Contains(sample, c.old) {
				t.Fatalf("the sample has no %q", c.old)
			}
			broken, added := compare(recordOf(t, sample), recordOf(t, strings.ReplaceAll(sample, c.old, c.new)))
			says := func(changes []string, want string) bool {
				return (len(changes) == 0) == (want == "") && strings.Contains(strings.Join(changes, "\n"), want)
			}
			if !says(broken, c.broken) || !says(added, c.added) {
				t.Errorf("broken %q, want %q; added %q, want %q", broken, c.broken, added, c.added)
			}
		})
	}
}

func TestRecordingAModule(t *testing.T) {
	files, err := txtar.FS(txtar.Parse([]byte(`
-- go.mod --
module example.com/m
go 1.26
-- m.go --
package m
import "example.com/m/internal/core"
type Failure = core.Failure
-- cmd/tool/main.go --
package main
func NotAPI() {}
func main() {}
-- internal/core/doc.go --
package core
`)))
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	if err := os.CopyFS(".", files); err != nil {
		t.Fatal(err)
	}
	for i, step := range []struct {
		fields       string
		write, force bool
		failure      string
	}{
		{"A int", false, false, "begin a record"},
		{"A int", true, true, ""},
		{"A, B int", false, false, "nothing protects them"},
		{"A, B int", true, false, ""},
		{"A int", true, false, "Failure.B: removed"},
		{"A int", false, false, "Failure.B: removed"},
		{"A, B int", false, false, ""},
	} {
		if err := os.WriteFile("internal/core/core.go", []byte("package core\ntype Failure struct{"+step.fields+"}"), 0o644); err != nil {
			t.Fatal(err)
		}
		if err := check(nil, step.write, step.force); (err == nil) != (step.failure == "") || err != nil && !strings.Contains(err.Error(), step.failure) {
			t.Fatalf("step %d: got %v, want %q", i, err, step.failure)
		}
	}
	if record, err := os.ReadFile(recordFile); err != nil || strings.Contains(string(record), "NotAPI") {
		t.Errorf("%v: %s", err, record)
	}
}
