package listing

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"

	"github.com/missive/missive/share/internal/wire"
)

// A Kind says what an entry is.
type Kind = wire.Entry_Kind

// The kinds.
const (
	File   = wire.Entry_FILE
	Folder = wire.Entry_FOLDER
	Link   = wire.Entry_LINK
)

// An Entry is one file, folder or symbolic link.
type Entry struct {
	Kind       Kind
	Depth      int // how many folders are above it
	Name       string
	Size       int64
	Modified   int64 // nanoseconds since 1970
	Executable bool
	Target     string // of a link

	// What follows from the entries before it:
	Index      int64
	Dir        string // the path of its folder, or "."
	firstPiece int64
}

// Path returns where the entry is in the share, with slashes.
func (e Entry) Path() string { return path.Join(e.Dir, e.Name) }

// Wrap returns err, if any, with the entry's quoted path in place of a local one.
func (e Entry) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%q: %w", e.Path(), WithoutPath(err))
}

// WithoutPath returns the cause alone of an error that names a local path.
func WithoutPath(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return WithoutPath(failed.Err)
	}
	if failed, ok := errors.AsType[*os.LinkError](err); ok {
		return WithoutPath(failed.Err)
	}
	return err
}

// A Piece is a part of a file that has a hash of its own.
type Piece struct {
	Index  int64 // among all of the share's
	Offset int64 // in its file
	Size   int
}

// Pieces returns a file's pieces, in order. An empty file has an empty one, so that it too is read and checked.
func (e Entry) Pieces() iter.Seq[Piece] {
	return func(yield func(Piece) bool) {
		for i := range e.countPieces() {
			offset := i * PieceSize
			if !yield(Piece{Index: e.firstPiece + i, Offset: offset, Size: int(min(PieceSize, e.Size-offset))}) {
				return
			}
		}
	}
}

func (e Entry) countPieces() int64 {
	if e.Kind != File {
		return 0
	}
	return max(1, (e.Size+PieceSize-1)/PieceSize)
}

func (e Entry) encode() *wire.Entry {
	return &wire.Entry{
		Kind: e.Kind, Depth: uint32(e.Depth), Name: []byte(e.Name), Size: uint64(e.Size),
		Modified: e.Modified, Executable: e.Executable, Target: []byte(e.Target),
	}
}

// decode keeps numbers that are too large just past their limits, where they cannot overflow.
func decode(m *wire.Entry) Entry {
	return Entry{
		Kind: m.GetKind(), Depth: int(min(m.GetDepth(), MaxDepth+1)), Name: string(m.GetName()), Size: int64(min(m.GetSize(), MaxBytes+1)),
		Modified: m.GetModified(), Executable: m.GetExecutable(), Target: string(m.GetTarget()),
	}
}

// A cursor follows entries in their order.
type cursor struct {
	folders         []string // the paths of those that the next entry may be in, outermost first
	entries, pieces int64
}

// place fills in what follows from the entries before e, whose depth must be possible.
func (c *cursor) place(e *Entry) {
	e.Index, e.Dir, e.firstPiece = c.entries, ".", c.pieces
	c.folders = c.folders[:e.Depth]
	if e.Depth > 0 {
		e.Dir = c.folders[e.Depth-1]
	}
	if e.Kind == Folder {
		c.folders = append(c.folders, e.Path())
	}
	c.entries++
	c.pieces += e.countPieces()
}

// A Set holds the indexes of some entries or pieces, a bit each and the lowest bit first.
type Set []byte

// NewSet returns an empty set for indexes below n.
func NewSet(n int64) Set { return make(Set, (n+7)/8) }

// Add puts i in the set.
func (s Set) Add(i int64) { s[i/8] |= 1 << (i % 8) }

// Has reports whether i is in the set.
func (s Set) Has(i int64) bool { return s[i/8]&(1<<(i%8)) != 0 }
