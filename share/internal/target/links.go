package target

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/missive/missive/share/internal/listing"
)

// The listing's links stay within the share, but a link that was in the folder before may not.
var errLeadsOut = errors.New("the link was left out: it loops, or leads out of the folder through one that was there already")

func hasTarget(folder *os.Root, e listing.Entry) (bool, error) {
	target, err := folder.Readlink(e.Name)
	return err == nil && filepath.ToSlash(target) == e.Target, err
}

// makeLinks comes after the files and folders, so that nothing is written through a link, and
// Windows knows what kind each is.
func (d *Dir) makeLinks() error {
	isNew := func(e listing.Entry) bool { return e.Kind == listing.Link && !d.present.Has(e.Index) }
	err := d.listing.Walk(func(e listing.Entry) error {
		if !isNew(e) {
			return nil
		}
		return e.Wrap(d.makeLink(e))
	})
	// A later link may have completed an earlier one's way out.
	return cmp.Or(err, d.listing.Walk(func(e listing.Entry) error {
		if !isNew(e) || d.staysInside(e) {
			return nil
		}
		folder, err := d.folders.Open(d.root, e.Dir)
		if err != nil {
			return e.Wrap(ignoreAbsence(err))
		}
		if made, _ := hasTarget(folder, e); !made {
			return nil
		}
		d.options.Warn(e.Wrap(errLeadsOut))
		return e.Wrap(folder.Remove(e.Name))
	}))
}

// staysInside reports whether the link's target, followed as far as it goes, is within the folder.
func (d *Dir) staysInside(e listing.Entry) bool {
	_, err := d.root.Stat(path.Join(e.Dir, e.Target))
	return err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func (d *Dir) makeLink(e listing.Entry) error {
	if err := d.options.Advance(e, 0); err != nil {
		return err
	}
	if !d.staysInside(e) {
		d.options.Warn(e.Wrap(errLeadsOut))
		return nil
	}
	folder, err := d.folders.Open(d.root, e.Dir)
	if err != nil {
		return err
	}
	if d.options.Overwrite {
		if err := ignoreAbsence(folder.Remove(e.Name)); err != nil {
			return err
		}
	}
	err = d.root.Symlink(filepath.FromSlash(e.Target), e.Path())
	switch {
	case errors.Is(err, fs.ErrExist):
		return d.acceptIfSame(folder, e)
	case isUnsupported(err):
		d.options.Warn(e.Wrap(fmt.Errorf("the link was not made: %w", listing.WithoutPath(err))))
		return nil
	}
	return err
}
