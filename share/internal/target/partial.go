package target

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"lukechampine.com/blake3"

	"github.com/missive/missive/share/internal/listing"
)

// A partial is a file that is still arriving, with each piece at its offset. Its name is
// .missive-NAME-CONTENT-RANDOM.part, where the first two are hashes by which a later getter finds it.
type partial struct {
	name string
	size int64 // when it was claimed
	file *os.File
	// lock is the same file, locked. It stays open while the other is closed, which may
	// report a failed write, and until the file has its final name.
	lock *os.File
}

func (p *partial) close() {
	p.file.Close()
	p.lock.Close()
}

// discard removes a partial that is of no use.
func (p *partial) discard(folder *os.Root) error {
	defer p.close()
	return folder.Remove(p.name)
}

// tags returns the parts of a partial's name that stand for e's name and for its content.
func (d *Dir) tags(e listing.Entry) (name, content string, err error) {
	nameID := blake3.Sum256([]byte(e.Name))
	contentID, err := d.listing.ContentID(e)
	return listing.PartialPrefix + hex.EncodeToString(nameID[:8]), "-" + hex.EncodeToString(contentID[:8]) + "-", err
}

// create makes an empty partial for e.
func (d *Dir) create(folder *os.Root, e listing.Entry) (*partial, error) {
	nameTag, contentTag, err := d.tags(e)
	if err != nil {
		return nil, err
	}
	for range 10 { // another getter may take it for a leftover before it is locked
		p, err := claim(folder, nameTag+contentTag+rand.Text()[:8]+listing.PartialSuffix, os.O_CREATE|os.O_EXCL)
		if p != nil || err != nil {
			return p, err
		}
	}
	return nil, errors.New("the disk does not let a new file be locked")
}

// claim opens and locks a partial. It returns nil if another getter has it, or has finished it.
func claim(folder *os.Root, name string, flags int) (_ *partial, err error) {
	p := &partial{name: name}
	p.lock, err = folder.OpenFile(name, os.O_RDWR|flags, 0o666)
	if err != nil {
		return nil, err
	}
	claimed, err := p.open(folder)
	if claimed {
		return p, nil
	}
	p.close()
	return nil, ignoreAbsence(err)
}

func (p *partial) open(folder *os.Root) (claimed bool, err error) {
	if locked, err := tryLock(p.lock); !locked {
		return false, err
	}
	info, err := folder.Lstat(p.name)
	if err != nil || !info.Mode().IsRegular() {
		return false, err
	}
	p.size = info.Size()
	p.file, err = folder.OpenFile(p.name, os.O_RDWR, 0)
	if err != nil {
		return false, err
	}
	links, err := countLinks(p.file)
	if links > 1 { // its getter was killed just as it gave it its final name
		return false, folder.Remove(p.name)
	}
	return err == nil, err
}

func ignoreAbsence(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// listPartials returns the names of the partials in a folder.
func listPartials(folder *os.Root) ([]string, error) {
	dir, err := folder.Open(".")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	var partials []string
	for {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return partials, nil
		} else if err != nil {
			return nil, err
		}
		partials = append(partials, slices.DeleteFunc(names, func(name string) bool { return !listing.IsPartial(name) })...)
	}
}

// adopt claims the longest of the leftovers that have e's content or its name, if one is needed.
// It removes the others that have its name.
func (d *Dir) adopt(folder *os.Root, e listing.Entry, leftovers []string, needed bool) (*partial, error) {
	if len(leftovers) == 0 {
		return nil, nil
	}
	nameTag, contentTag, err := d.tags(e)
	if err != nil {
		return nil, err
	}
	var found []*partial
	for _, name := range leftovers {
		if strings.HasPrefix(name, nameTag) || needed && strings.Contains(name, contentTag) {
			if p, _ := claim(folder, name, 0); p != nil { // one that is not ours to open is fetched afresh
				found = append(found, p)
			}
		}
	}
	slices.SortFunc(found, func(a, b *partial) int { return cmp.Compare(b.size, a.size) })
	var adopted *partial
	for i, p := range found {
		switch {
		case i == 0 && needed:
			adopted = p
		case strings.HasPrefix(p.name, nameTag):
			if err := p.discard(folder); err != nil {
				d.options.Warn(e.Wrap(fmt.Errorf("an unfinished copy was not removed: %w", listing.WithoutPath(err))))
			}
		default:
			p.close()
		}
	}
	return adopted, nil
}
