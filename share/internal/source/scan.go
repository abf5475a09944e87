// Package source is the sharer's disk: it lists the shared paths, and reads their files.
package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/missive/missive/share/internal/listing"
)

// Paths is what the user named, by the name that each has in the share.
type Paths map[string]sharedPath

type sharedPath struct {
	given    string
	resolved string // absolute, and through no link
	info     fs.FileInfo
}

// Resolve finds the paths. One that is a link is followed, and keeps its own name.
func Resolve(paths []string) (Paths, error) {
	if len(paths) == 0 {
		return nil, errNothing
	}
	named := Paths{}
	for _, given := range paths {
		p, err := resolve(given)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", given, listing.WithoutPath(err))
		}
		name := filepath.Base(given)
		if name == "." || name == ".." {
			name = filepath.Base(p.resolved)
		}
		if name == string(filepath.Separator) {
			return nil, fmt.Errorf("%q has no name to arrive under: share what is in it", given)
		}
		if other, taken := named[name]; taken {
			return nil, fmt.Errorf("%q and %q would both arrive as %q", other.given, given, name)
		}
		named[name] = p
	}
	return named, nil
}

func resolve(given string) (sharedPath, error) {
	info, err := os.Stat(given)
	if err != nil {
		return sharedPath{}, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return sharedPath{}, errSpecial
	}
	resolved, err := filepath.EvalSymlinks(given)
	if err == nil && !filepath.IsAbs(resolved) {
		resolved, err = absolute(resolved)
	}
	return sharedPath{given: given, resolved: resolved, info: info}, err
}

// absolute is filepath.Abs, but takes ".." as the system does when the way here was through a link.
func absolute(relative string) (string, error) {
	if filepath.VolumeName(relative) != "" || os.IsPathSeparator(relative[0]) { // Windows's "C:a" and `\a`
		return filepath.Abs(relative)
	}
	here, err := os.Getwd()
	if err != nil {
		return "", err
	}
	here, err = filepath.EvalSymlinks(here)
	return filepath.Join(here, relative), err
}

var (
	errSpecial = errors.New("it is a device, a pipe or a socket")
	errNothing = errors.New("there is nothing to share")
)

// Scan adds the paths and all within them to l, in order of name. What cannot be an entry goes to leaveOut.
func (p Paths) Scan(ctx context.Context, l *listing.Listing, exclude func(string, fs.FileInfo) error, leaveOut func(error)) error {
	s := scanner{listing: l, exclude: exclude, leaveOut: leaveOut}
	for _, name := range slices.Sorted(maps.Keys(p)) {
		e := describe(listing.Entry{Dir: ".", Name: name}, p[name].info)
		if s.isExcluded(e, p[name].info) {
			continue
		}
		if err := l.Add(e); err != nil {
			return err
		}
		if e.Kind != listing.Folder {
			continue
		}
		if err := s.scanFolder(ctx, e, os.OpenRoot, p[name].resolved); err != nil {
			return err
		}
	}
	if l.Entries() == 0 {
		return errNothing
	}
	return nil
}

// timeOf returns a file's time, or the nearest that an entry holds: from 1678 to 2262.
func timeOf(info fs.FileInfo) int64 { return int64(info.ModTime().Sub(time.Unix(0, 0))) }

// describe completes the entry of a file or a folder.
func describe(e listing.Entry, info fs.FileInfo) listing.Entry {
	e.Kind, e.Modified = listing.Folder, timeOf(info)
	if !info.IsDir() {
		e.Kind, e.Size, e.Executable = listing.File, info.Size(), info.Mode()&0o100 != 0
	}
	return e
}

type scanner struct {
	listing  *listing.Listing
	exclude  func(string, fs.FileInfo) error
	leaveOut func(error)
}

func (s scanner) isExcluded(e listing.Entry, info fs.FileInfo) bool {
	why := s.exclude(e.Path(), info)
	if why != nil {
		s.leaveOut(e.Wrap(why))
	}
	return why != nil
}

// scanFolder adds what is in the folder e, which open(name) opens.
func (s scanner) scanFolder(ctx context.Context, e listing.Entry, open func(string) (*os.Root, error), name string) error {
	folder, err := open(name)
	if err != nil {
		return e.Wrap(err)
	}
	defer folder.Close()
	names, err := readNames(folder)
	if err != nil {
		return e.Wrap(err)
	}
	for _, name := range names {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := s.scanEntry(ctx, folder, listing.Entry{Depth: e.Depth + 1, Dir: e.Path(), Name: name}); err != nil {
			return err
		}
	}
	return nil
}

// readNames returns a folder's names in order.
func readNames(folder *os.Root) ([]string, error) {
	dir, err := folder.Open(".")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(listing.MaxOpenNames + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(names) > listing.MaxOpenNames {
		return nil, fmt.Errorf("the folder is over the limit of %d names", listing.MaxOpenNames)
	}
	slices.Sort(names)
	return names, nil
}

func (s scanner) scanEntry(ctx context.Context, folder *os.Root, e listing.Entry) error {
	if err := listing.CheckName(e.Name); err != nil {
		s.leaveOut(e.Wrap(err))
		return nil
	}
	info, err := folder.Lstat(e.Name)
	switch {
	case err != nil:
		return e.Wrap(err)
	case s.isExcluded(e, info):
		return nil
	case info.Mode().Type() == fs.ModeSymlink:
		return s.scanLink(folder, e)
	case info.Mode().IsRegular():
		return s.listing.Add(describe(e, info))
	case !info.IsDir():
		s.leaveOut(e.Wrap(errSpecial))
		return nil
	}
	if err := s.listing.Add(describe(e, info)); err != nil {
		return err
	}
	return s.scanFolder(ctx, e, folder.OpenRoot, e.Name)
}

func (s scanner) scanLink(folder *os.Root, e listing.Entry) error {
	target, err := folder.Readlink(e.Name)
	if err != nil {
		return e.Wrap(err)
	}
	e.Kind, e.Target = listing.Link, filepath.ToSlash(target)
	if err := listing.CheckTarget(e.Target, e.Depth); err != nil {
		s.leaveOut(e.Wrap(err))
		return nil
	}
	return s.listing.Add(e)
}
