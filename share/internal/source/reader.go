package source

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/missive/missive/share/internal/listing"
)

// readFlags keep a named pipe in a file's place from blocking the open.
const readFlags = os.O_RDONLY | syscall.O_NONBLOCK

// A Reader reads pieces, and keeps the last file open. It follows no link out of a shared path.
type Reader struct {
	paths Paths

	topName string
	top     *os.Root // the shared folder of that name
	folders listing.FolderCache
	index   int64
	file    *os.File // of the entry at that index
}

// NewReader returns a reader for one goroutine.
func (p Paths) NewReader() *Reader { return &Reader{paths: p} }

// Close closes what is open.
func (r *Reader) Close() {
	r.file.Close() // it may be nil
	r.folders.Close()
	if r.top != nil {
		r.top.Close()
	}
}

// Read fills b from a file's offset. It fails with [listing.ErrChanged] unless the file's
// size and time are still the entry's when it has done so.
func (r *Reader) Read(e listing.Entry, offset int64, b []byte) error {
	err := r.read(e, offset, b)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		err = fmt.Errorf("%w: it is gone", listing.ErrChanged)
	}
	return e.Wrap(err)
}

func (r *Reader) read(e listing.Entry, offset int64, b []byte) (err error) {
	if r.file == nil || r.index != e.Index {
		r.file.Close()
		r.index = e.Index
		r.file, err = r.open(e)
		if err != nil {
			return err
		}
	}
	_, readErr := r.file.ReadAt(b, offset)
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	replaced := !info.Mode().IsRegular() || e.Depth == 0 && !os.SameFile(info, r.paths[e.Name].info)
	if replaced || info.Size() != e.Size || timeOf(info) != e.Modified || errors.Is(readErr, io.EOF) {
		return listing.ErrChanged
	}
	return readErr
}

func (r *Reader) open(e listing.Entry) (*os.File, error) {
	if e.Depth == 0 {
		return os.OpenFile(r.paths[e.Name].resolved, readFlags, 0)
	}
	topName, below, _ := strings.Cut(e.Dir, "/")
	if err := r.openTop(topName); err != nil {
		return nil, err
	}
	folder, err := r.folders.Open(r.top, "./"+below)
	if err != nil {
		return nil, err
	}
	return folder.OpenFile(e.Name, readFlags, 0)
}

// openTop opens a shared folder, which must be the very one that was scanned.
func (r *Reader) openTop(name string) error {
	if r.topName == name {
		return nil
	}
	top, err := os.OpenRoot(r.paths[name].resolved + "/.")
	if err != nil {
		return err
	}
	if info, err := top.Stat("."); err != nil || !os.SameFile(info, r.paths[name].info) {
		top.Close()
		return fmt.Errorf("%w: its folder was replaced", listing.ErrChanged)
	}
	if r.top != nil {
		r.top.Close()
	}
	r.top, r.topName = top, name
	return nil
}
