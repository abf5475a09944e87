package target

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/missive/missive/share/internal/listing"
)

// A survey is one pass over what the folder holds already.
type survey struct {
	*Dir
	// leftovers has an item for each folder above the entry that exists, with the partial files in it.
	leftovers [][]string
	conflict  error // the first
	conflicts int
}

// Survey checks by hash what is there, whole or in part, and sets Wanted and Missing. It fails
// if the share would replace something unasked, or does not fit.
func (d *Dir) Survey() error {
	d.Wanted, d.present = listing.NewSet(d.listing.Pieces()), listing.NewSet(d.listing.Entries())
	s := survey{Dir: d}
	if err := s.enter("."); err != nil {
		return err
	}
	if err := d.listing.Walk(func(e listing.Entry) error { return e.Wrap(s.visit(e)) }); err != nil {
		return err
	}
	if s.conflicts > 1 {
		return fmt.Errorf("%w (and %d more)", s.conflict, s.conflicts-1)
	}
	if s.conflict != nil {
		return s.conflict
	}
	if free, capacity := diskSpace(d.root.Name()); capacity > 0 && uint64(d.Missing) > free {
		return noRoom(d.Missing)
	}
	return nil
}

func (s *survey) enter(path string) error {
	folder, err := s.folders.Open(s.root, path)
	if err != nil {
		return err
	}
	names, err := listPartials(folder)
	s.leftovers = append(s.leftovers, names)
	return err
}

func (s *survey) visit(e listing.Entry) error {
	if err := s.options.Advance(e, 0); err != nil {
		return err
	}
	if e.Depth >= len(s.leftovers) { // its folder is yet to be made
		return s.want(e, nil)
	}
	s.leftovers = s.leftovers[:e.Depth+1]
	folder, err := s.folders.Open(s.root, e.Dir)
	if err != nil {
		return err
	}
	present, err := s.isPresent(folder, e)
	if err != nil {
		return err
	}
	if present {
		s.present.Add(e.Index)
	}
	switch {
	case e.Kind == listing.File:
		return s.visitFile(folder, e, present)
	case e.Kind == listing.Folder && present:
		return s.enter(e.Path())
	}
	return nil
}

// isPresent reports whether e is in place, and notes anything else that is in its way.
func (s *survey) isPresent(folder *os.Root, e listing.Entry) (bool, error) {
	info, err := folder.Lstat(e.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	present, err := s.isInPlace(folder, e, info)
	switch {
	case present || err != nil:
		return present, err
	case info.IsDir():
		return false, errFolderInTheWay
	case !s.options.Overwrite:
		s.conflicts++
		if s.conflict == nil {
			s.conflict = e.Wrap(ErrConflict)
		}
	}
	return false, nil
}

var errFolderInTheWay = errors.New("a folder already exists under that name, and is never overwritten")

func (s *survey) visitFile(folder *os.Root, e listing.Entry, present bool) error {
	p, err := s.adopt(folder, e, s.leftovers[e.Depth], !present)
	if err != nil {
		return err
	}
	if present {
		return s.options.Advance(e, e.Size)
	}
	if p != nil {
		s.resumed[e.Index] = p
	}
	return s.want(e, p)
}

// want adds the pieces of e that are not in the partial file, which may be nil.
func (s *survey) want(e listing.Entry, from *partial) error {
	for p := range e.Pieces() {
		if from != nil && p.Offset < from.size {
			has, err := s.hasPiece(from.file, e, p)
			if has {
				err = s.options.Advance(e, int64(p.Size))
			}
			if err != nil {
				return err
			}
			if has {
				continue
			}
		}
		s.Wanted.Add(p.Index)
		s.Missing += int64(p.Size)
	}
	return nil
}
