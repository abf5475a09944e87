package listing

import (
	"bytes"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/missive/missive/internal/wire/delimited"
)

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r - 'A' + 'a'
	}
	return r
}

// Whatever is accepted stays inside the folder, has a folder for a parent, and collides with nothing.
func FuzzReadEntries(f *testing.F) {
	var seed bytes.Buffer
	for i, e := range []Entry{
		{Kind: Folder, Name: "top"}, {Depth: 1, Name: "é", Size: PieceSize + 1, Executable: true}, {Kind: Folder, Depth: 1, Name: "sub"},
		{Kind: Link, Depth: 2, Name: "up", Target: "../é"}, {Name: "TOP"},
	} {
		delimited.Write(&seed, e.encode())
		f.Add(bytes.Clone(seed.Bytes()), uint8(i+1))
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte, count uint8) {
		l := New(dir)
		defer l.Close()
		if l.ReadEntries(bytes.NewReader(data), uint64(count)) != nil {
			return
		}
		kinds, size := map[string]Kind{".": Folder}, int64(0)
		err := l.Walk(func(e Entry) error {
			name := strings.Map(lowerASCII, strings.TrimPrefix(e.Dir+"/"+e.Name, "./"))
			if _, taken := kinds[name]; taken || !fs.ValidPath(name) || kinds[path.Dir(name)] != Folder {
				t.Errorf("accepted %+v", e)
			}
			top, _, _ := strings.Cut(e.Path(), "/")
			if e.Kind == Link && (path.IsAbs(e.Target) || !strings.HasPrefix(path.Join(e.Dir, e.Target)+"/", top+"/")) {
				t.Errorf("accepted the link %+v", e)
			}
			kinds[name] = e.Kind
			size += e.Size
			return nil
		})
		if err != nil || l.Entries() != int64(count) || size != l.Bytes || size < 0 || size > MaxBytes {
			t.Errorf("%d entries of %d bytes: %v", l.Entries(), size, err)
		}
	})
}

func TestASpoolOverflowsIntoANamelessFile(t *testing.T) {
	data := make([]byte, 2*spoolMemory+12345)
	rand.NewChaCha8([32]byte{}).Read(data)
	s := &spool{dir: t.TempDir()}
	if _, err := io.CopyBuffer(s, iotest.HalfReader(bytes.NewReader(data)), make([]byte, 9999)); err != nil {
		t.Fatal(err)
	}
	got, err := io.ReadAll(io.NewSectionReader(s, 0, s.size()))
	if err != nil || !bytes.Equal(got, data) || len(s.tail) > spoolMemory {
		t.Errorf("read %d bytes of %d, with %d in memory: %v", len(got), len(data), len(s.tail), err)
	}
	s.close()
	if left, _ := os.ReadDir(s.dir); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestNamesInOpenFoldersAreLimited(t *testing.T) {
	l := New(t.TempDir())
	defer l.Close()
	l.Add(Entry{Kind: Folder, Name: "top"})
	for i := range MaxOpenNames - 2 {
		l.names[0][nameKey{byte(i), byte(i >> 8), byte(i >> 16)}] = struct{}{}
	}
	if err := l.Add(Entry{Depth: 1, Name: "last"}); err != nil {
		t.Fatal(err)
	}
	if err := l.Add(Entry{Depth: 1, Name: "more"}); err == nil || !strings.Contains(err.Error(), "limit of 1000000 names") {
		t.Errorf("got %v", err)
	}
}

func TestNamesWithOneKeyNeedNotCollide(t *testing.T) {
	l := New(t.TempDir())
	defer l.Close()
	l.Add(Entry{Name: "a"})
	l.names[0][l.keyOf("b")] = struct{}{}
	if err := l.Add(Entry{Name: "b"}); err != nil {
		t.Error(err)
	}
}

func TestNamesThatWindowsBends(t *testing.T) {
	for name, fits := range map[string]bool{"C:": false, "a:stream": false, "a.": false, "a ": false, "a?": false, ".a b.txt": true} {
		if fitsWindows(name) != fits {
			t.Errorf("%q: want %v", name, fits)
		}
	}
}
