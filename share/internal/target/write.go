package target

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/missive/missive/share/internal/listing"
)

// Write puts in place all that Survey did not find. Each call of next returns the next of
// the wanted pieces, verified, and lends it until the following call.
func (d *Dir) Write(next func() ([]byte, error)) error {
	err := d.listing.Walk(func(e listing.Entry) error {
		if err := d.options.Advance(e, 0); err != nil {
			return err
		}
		folder, err := d.folders.Open(d.root, e.Dir)
		switch {
		case err != nil:
			return e.Wrap(err)
		case d.present.Has(e.Index) && e.Kind == listing.File && d.options.Overwrite:
			return e.Wrap(setAttributes(folder, e.Name, e))
		case d.present.Has(e.Index):
			return nil
		case e.Kind == listing.File:
			return d.writeFile(folder, e, next)
		case e.Kind == listing.Folder:
			return e.Wrap(d.makeFolder(folder, e))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := d.makeLinks(); err != nil {
		return err
	}
	return d.listing.Walk(d.setFolderTime) // last, since each new name changes it
}

func (d *Dir) makeFolder(parent *os.Root, e listing.Entry) error {
	err := parent.Mkdir(e.Name, 0o777)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	if info, err := parent.Lstat(e.Name); err != nil || info.IsDir() {
		return err
	}
	if !d.options.Overwrite {
		return ErrConflict
	}
	if err := parent.Remove(e.Name); err != nil {
		return err
	}
	return parent.Mkdir(e.Name, 0o777)
}

func (d *Dir) setFolderTime(e listing.Entry) error {
	if e.Kind != listing.Folder {
		return nil
	}
	if err := setAttributes(d.root, e.Path(), e); err != nil { // as when the folder is another user's
		d.options.Warn(e.Wrap(fmt.Errorf("the folder's time was not set: %w", listing.WithoutPath(err))))
	}
	return nil
}

// setAttributes gives the named file or folder e's time and executable bit, unless it has them.
func setAttributes(folder *os.Root, name string, e listing.Entry) error {
	info, err := folder.Lstat(name)
	if err != nil {
		return err
	}
	if mode := info.Mode(); e.Kind == listing.File && e.Executable != (mode&0o100 != 0) {
		mode &^= 0o111
		if e.Executable {
			mode |= mode & 0o444 >> 2 // whoever the umask lets read it
		}
		// A disk with no such bit, as FAT is, may refuse.
		if err := folder.Chmod(name, mode); err != nil && !isUnsupported(err) {
			return err
		}
	}
	if info.ModTime().UnixNano() == e.Modified {
		return nil
	}
	return folder.Chtimes(name, time.Time{}, time.Unix(0, e.Modified))
}

func (d *Dir) writeFile(folder *os.Root, e listing.Entry, next func() ([]byte, error)) (err error) {
	p := d.resumed[e.Index]
	delete(d.resumed, e.Index)
	if p == nil {
		p, err = d.create(folder, e)
		if err != nil {
			return e.Wrap(err)
		}
	}
	defer p.close()
	if err := d.fill(p, e, next); err != nil {
		if info, statErr := p.file.Stat(); statErr == nil && info.Size() == 0 {
			_ = p.discard(folder) // err says more
		}
		return err
	}
	return e.Wrap(d.finish(folder, p, e))
}

func (d *Dir) fill(p *partial, e listing.Entry, next func() ([]byte, error)) error {
	for piece := range e.Pieces() {
		if !d.Wanted.Has(piece.Index) {
			continue
		}
		data, err := next()
		if err != nil {
			return err
		}
		if _, err := p.file.WriteAt(data, piece.Offset); err != nil {
			return e.Wrap(err)
		}
		if err := d.options.Advance(e, int64(piece.Size)); err != nil {
			return err
		}
	}
	return nil
}

// finish gives a whole file its attributes, and then its name.
func (d *Dir) finish(folder *os.Root, p *partial, e listing.Entry) error {
	if p.size > e.Size { // it was left by a longer file of that name
		if err := p.file.Truncate(e.Size); err != nil {
			return err
		}
	}
	if err := p.file.Close(); err != nil {
		return err
	}
	if err := setAttributes(folder, p.name, e); err != nil {
		return err
	}
	if d.options.Overwrite {
		return folder.Rename(p.name, e.Name)
	}
	if err := renameIfFree(folder, p.name, e.Name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := d.acceptIfSame(folder, e); err != nil {
		return err
	}
	return folder.Remove(p.name)
}

// acceptIfSame is for a name that was taken after the survey, perhaps by another getter of the same share.
func (d *Dir) acceptIfSame(folder *os.Root, e listing.Entry) error {
	info, err := folder.Lstat(e.Name)
	if err != nil {
		return err
	}
	if same, err := d.isInPlace(folder, e, info); !same {
		return cmp.Or(err, ErrConflict)
	}
	return nil
}

// renameIfFree is Rename, but fails with fs.ErrExist rather than replace anything.
func renameIfFree(folder *os.Root, from, to string) error {
	err := folder.Link(from, to)
	if err == nil {
		return folder.Remove(from)
	}
	if !isUnsupported(err) {
		return err
	}
	// Without hard links, as on FAT, looking and renaming are two steps.
	if _, err := folder.Lstat(to); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(err, fs.ErrExist)
	}
	return folder.Rename(from, to)
}
