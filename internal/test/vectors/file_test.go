package vectors

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/missive/missive/internal/test/transporttest"
)

var must = transporttest.Must

var readGroups = sync.OnceValues(func() (groups map[string]json.RawMessage, err error) {
	data, err := os.ReadFile("../../../docs/wire-vectors.json")
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(data, &groups)
	return groups, err
})

type hexBytes []byte

func (b *hexBytes) UnmarshalText(text []byte) (err error) {
	*b, err = hex.AppendDecode([]byte{}, text)
	return err
}

// A wideNumber is a JSON number, or a decimal string.
type wideNumber uint64

func (n *wideNumber) UnmarshalJSON(text []byte) error {
	value, err := strconv.ParseUint(strings.Trim(string(text), `"`), 10, 64)
	*n = wideNumber(value)
	return err
}

// A sample is what most vectors begin with, and all that most malformed inputs have.
type sample struct {
	Name  string
	Bytes hexBytes
}

// each runs check on every item of a group's list, in a bubble of its own. An empty list fails,
// and so does a field that V lacks, for nothing would check it.
func each[V any](t *testing.T, group, list string, check func(*testing.T, V)) {
	t.Helper()
	groups, err := readGroups()
	must(t, err)
	var lists map[string][]json.RawMessage
	must(t, json.Unmarshal(groups[group], &lists))
	if len(lists[list]) == 0 {
		t.Fatalf("%s has no %s", group, list)
	}
	for _, item := range lists[list] {
		var named struct{ Name string }
		must(t, json.Unmarshal(item, &named))
		var v V
		decoder := json.NewDecoder(bytes.NewReader(item))
		decoder.DisallowUnknownFields()
		must(t, decoder.Decode(&v))
		t.Run(group+"/"+list+"/"+named.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { check(t, v) })
		})
	}
}

func wantBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("%s:\n got %x\nwant %x", what, got, want)
	}
}

func wantList(t *testing.T, what string, got []hexBytes, want ...hexBytes) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b hexBytes) bool { return bytes.Equal(a, b) }) {
		t.Fatalf("%s:\n got %x\nwant %x", what, got, want)
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
