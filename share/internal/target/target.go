// Package target is the getter's disk. It finds what a folder lacks of a listing, and puts it there.
//
// Every write goes through an os.Root. A file grows under a hidden name beside its own, locked
// by its getter, and takes its own name when it is whole.
package target

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/missive/missive/share/internal/listing"
)

// ErrConflict means that something else has an entry's name.
var ErrConflict = errors.New("something else already exists under that name")

// Options are a getter's choices, and how it follows the work.
type Options struct {
	Overwrite bool
	// Advance is told of bytes of a file that are found or written, and sometimes of none.
	// Its error ends the work.
	Advance func(e listing.Entry, bytes int64) error
	// Warn is told of what the disk cannot hold, short of files and folders.
	Warn func(error)
}

// A Dir is a folder that a share goes into. Call Survey, and then Write.
type Dir struct {
	// Wanted is the pieces that Survey did not find, and Missing is their size.
	Wanted  listing.Set
	Missing int64

	options Options
	root    *os.Root
	folders listing.FolderCache
	listing *listing.Listing
	present listing.Set        // the entries that are there already
	resumed map[int64]*partial // by entry
	buffer  []byte             // for a piece
}

// Open opens the folder at path, for the share that l lists.
func Open(path string, l *listing.Listing, options Options) (*Dir, error) {
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	return &Dir{options: options, root: root, listing: l, resumed: map[int64]*partial{}, buffer: make([]byte, listing.PieceSize)}, nil
}

// Close leaves what is unfinished for a later getter.
func (d *Dir) Close() {
	for _, p := range d.resumed {
		p.close()
	}
	d.folders.Close()
	d.root.Close()
}

// CheckCapacity refuses a share that is larger than the whole disk. It needs no hashes.
func (d *Dir) CheckCapacity() error {
	if _, capacity := diskSpace(d.root.Name()); capacity > 0 && uint64(d.listing.Bytes) > capacity {
		return noRoom(d.listing.Bytes)
	}
	return nil
}

// noRoom does not say how much is free, for the sharer is told too.
func noRoom(needed int64) error {
	return fmt.Errorf("the disk is too full for %s more: %w", humanize.IBytes(uint64(needed)), syscall.ENOSPC)
}

// isInPlace reports whether what info describes, under e's name, is what e says.
func (d *Dir) isInPlace(folder *os.Root, e listing.Entry, info fs.FileInfo) (bool, error) {
	switch {
	case e.Kind == listing.Folder:
		return info.IsDir(), nil
	case e.Kind == listing.Link && info.Mode().Type() == fs.ModeSymlink:
		return hasTarget(folder, e)
	case e.Kind == listing.File && info.Mode().IsRegular() && info.Size() == e.Size:
		return d.hasContent(folder, e)
	}
	return false, nil
}

func (d *Dir) hasContent(folder *os.Root, e listing.Entry) (bool, error) {
	file, err := folder.OpenFile(e.Name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false, err
	}
	defer file.Close()
	for p := range e.Pieces() {
		if has, err := d.hasPiece(file, e, p); !has {
			return false, err
		}
	}
	return true, nil
}

func (d *Dir) hasPiece(file *os.File, e listing.Entry, p listing.Piece) (bool, error) {
	if err := d.options.Advance(e, 0); err != nil {
		return false, err
	}
	data := d.buffer[:p.Size]
	if _, err := file.ReadAt(data, p.Offset); errors.Is(err, io.EOF) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return d.listing.Matches(p, data)
}
