// Package listing describes a share: its entries, and then the BLAKE3 hash of each piece of each
// file. Both ends build one by the same rules, and a large one is kept on disk.
package listing

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"slices"
	"sync"

	"lukechampine.com/blake3"

	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/share/internal/wire"
)

// PieceSize is the size of each piece of a file but its last.
const PieceSize = 256 << 10

// The limits of a share.
const (
	MaxEntries = 10_000_000
	MaxBytes   = 32 << 40
	MaxName    = 255  // bytes
	MaxPath    = 4096 // bytes, also of a link's target
	MaxDepth   = 128
	// MaxOpenNames bounds the names in a folder and in those above it, which are compared in memory.
	MaxOpenNames = 1_000_000

	maxEncodedEntry   = 8 << 10
	maxEncodedEntries = 1 << 30
)

// ErrChanged means that a file is not what the listing says.
var ErrChanged = errors.New("the file has changed since it was shared")

// A Hash is a BLAKE3 hash.
type Hash [hashSize]byte

const hashSize = 32

// A Listing is given all its entries, and then all its hashes. After that it is safe for concurrent use.
type Listing struct {
	Files, Bytes int64

	data     spool
	hashesAt int64 // where the entries end
	end      cursor
	seed     maphash.Seed
	names    []map[nameKey]struct{} // by depth, for each open folder
}

// A nameKey is a seeded hash of a folded name. It is short to save memory, so a match needs a second look.
type nameKey [6]byte

func (l *Listing) keyOf(folded string) nameKey {
	var hash [8]byte
	binary.LittleEndian.PutUint64(hash[:], maphash.String(l.seed, folded))
	return nameKey(hash[:])
}

// New returns an empty listing, which overflows into a nameless file in dir.
func New(dir string) *Listing {
	return &Listing{data: spool{dir: dir}, seed: maphash.MakeSeed()}
}

// Close frees the file, if there is one.
func (l *Listing) Close() error { return l.data.close() }

// Entries returns how many entries there are.
func (l *Listing) Entries() int64 { return l.end.entries }

// Pieces returns how many pieces the files have.
func (l *Listing) Pieces() int64 { return l.end.pieces }

// Size returns the length of the encoded entries, and of the hashes that they call for.
func (l *Listing) Size() int64 { return l.hashesAt + l.Pieces()*hashSize }

// Reader returns the entries and the hashes as they are sent.
func (l *Listing) Reader() io.Reader { return io.NewSectionReader(&l.data, 0, l.Size()) }

// Add appends an entry, or says which rule it breaks. After an error the listing can only be closed.
func (l *Listing) Add(e Entry) error {
	if err := CheckName(e.Name); err != nil {
		return fmt.Errorf("%.300q: %w", e.Name, err)
	}
	if e.Depth > len(l.end.folders) {
		return fmt.Errorf("%q is in no folder", e.Name)
	}
	l.end.place(&e)
	if err := l.check(e); err != nil {
		return e.Wrap(err)
	}
	if err := l.addName(e); err != nil {
		return e.Wrap(err)
	}
	if e.Kind == File {
		l.Files++
		l.Bytes += e.Size
	}
	err := delimited.Write(&l.data, e.encode())
	l.hashesAt = l.data.size()
	return err
}

func (l *Listing) check(e Entry) error {
	switch {
	case e.Kind != File && e.Kind != Folder && e.Kind != Link:
		return errors.New("it is of a kind that this version does not know")
	case e.Kind != File && e.Size != 0:
		return errors.New("it has a size, but is no file")
	case e.Depth > MaxDepth:
		return fmt.Errorf("it is over the limit of %d folders deep", MaxDepth)
	case len(e.Path()) > MaxPath:
		return fmt.Errorf("the path is over the limit of %d bytes", MaxPath)
	case e.Size > MaxBytes-l.Bytes:
		return fmt.Errorf("it takes the share over the limit of %d TiB", MaxBytes>>40)
	case e.Index >= MaxEntries || l.hashesAt > maxEncodedEntries:
		return fmt.Errorf("it takes the share over the limit of %d entries, or %d GiB of names", MaxEntries, maxEncodedEntries>>30)
	case e.Kind == Link:
		return CheckTarget(e.Target, e.Depth)
	}
	return nil
}

// addName refuses a name that some disk would take for an earlier one in its folder.
func (l *Listing) addName(e Entry) error {
	if e.Depth == len(l.names) {
		l.names = append(l.names, map[nameKey]struct{}{})
	}
	clear(l.names[e.Depth+1:])
	l.names = l.names[:e.Depth+1]
	open := 0
	for _, names := range l.names {
		open += len(names)
	}
	if open >= MaxOpenNames {
		return fmt.Errorf("its folder and those above it are over the limit of %d names", MaxOpenNames)
	}
	folded := fold(e.Name)
	key := l.keyOf(folded)
	if _, seen := l.names[e.Depth][key]; !seen {
		l.names[e.Depth][key] = struct{}{}
		return nil
	}
	return l.Walk(func(other Entry) error {
		switch {
		case other.Dir != e.Dir || fold(other.Name) != folded:
			return nil
		case other.Name == e.Name:
			return errors.New("the name is there twice")
		}
		return fmt.Errorf("the name collides with %q on a disk that ignores case or how accents are composed", other.Name)
	})
}

// ReadEntries adds count entries from a peer, and stops at the first that breaks a rule.
func (l *Listing) ReadEntries(r io.Reader, count uint64) error {
	if count > MaxEntries {
		return fmt.Errorf("its %d entries are over the limit of %d", count, MaxEntries)
	}
	var m wire.Entry
	for range count {
		if err := delimited.ReadNext(r, &m, maxEncodedEntry); err != nil {
			return err
		}
		if err := l.Add(decode(&m)); err != nil {
			return err
		}
	}
	l.names = nil
	return nil
}

// ReadHashes adds the hashes of all the pieces from a peer.
func (l *Listing) ReadHashes(r io.Reader) error {
	_, err := io.CopyN(&l.data, r, l.Pieces()*hashSize)
	return err
}

// AddHash adds the hash of the next piece.
func (l *Listing) AddHash(piece []byte) error {
	hash := blake3.Sum256(piece)
	_, err := l.data.Write(hash[:])
	return err
}

// Walk visits the entries in order, until one gives an error.
func (l *Listing) Walk(visit func(Entry) error) error {
	r := bufio.NewReader(io.NewSectionReader(&l.data, 0, l.hashesAt))
	var at cursor
	var m wire.Entry
	for {
		if err := delimited.ReadNext(r, &m, maxEncodedEntry); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		e := decode(&m)
		at.place(&e)
		if err := visit(e); err != nil {
			return err
		}
	}
}

// Matches reports whether data is the piece p.
func (l *Listing) Matches(p Piece, data []byte) (bool, error) {
	want, err := l.hash(p.Index)
	return err == nil && sumSerially(data) == want, err
}

var hashers = sync.Pool{New: func() any { return blake3.New(hashSize, nil) }}

// sumSerially gives the hasher so little at a time that it starts no goroutines. Those would take
// the other cores from the network and the disk, and make a transfer a tenth slower.
func sumSerially(data []byte) (hash Hash) {
	hasher := hashers.Get().(*blake3.Hasher)
	defer hashers.Put(hasher)
	hasher.Reset()
	for part := range slices.Chunk(data, 48<<10) {
		_, _ = hasher.Write(part) // never fails
	}
	return Hash(hasher.Sum(hash[:0]))
}

func (l *Listing) hash(piece int64) (hash Hash, err error) {
	_, err = l.data.ReadAt(hash[:], l.hashesAt+piece*hashSize)
	return hash, err
}

// ContentID names a file's content: by the hash of its only piece, or else the hash of their hashes.
func (l *Listing) ContentID(e Entry) (Hash, error) {
	if e.countPieces() == 1 {
		return l.hash(e.firstPiece)
	}
	return sum(io.NewSectionReader(&l.data, l.hashesAt+e.firstPiece*hashSize, e.countPieces()*hashSize))
}

// ID returns the hash of the whole listing.
func (l *Listing) ID() (Hash, error) { return sum(l.Reader()) }

func sum(r io.Reader) (Hash, error) {
	hasher := blake3.New(hashSize, nil)
	_, err := io.Copy(hasher, r)
	return Hash(hasher.Sum(nil)), err
}
