// Package share hands files and folders to whoever holds a ticket.
//
// One end calls [Open] and [Share.Serve], and passes on the ticket. The other calls [Get], which
// verifies each piece by BLAKE3, gives a file its name only when it is whole, and fetches only
// what the folder lacks. Get does not trust the sharer. docs/share.md has the rules and the limits.
package share

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/missive/missive/share/internal/listing"
	"github.com/missive/missive/share/internal/source"
	"github.com/missive/missive/share/internal/target"
)

// Conditions, for errors.Is.
var (
	// ErrChanged means that a shared file has changed or gone since [Open].
	ErrChanged = listing.ErrChanged
	// ErrConflict means that [Get] would have to replace something, and was not asked to.
	ErrConflict = target.ErrConflict
	// ErrInterrupted means that the other end stopped, or was cut off. Another [Get] resumes.
	ErrInterrupted = errors.New("the transfer was cut off")
)

// Options say how to follow [Open] and [Get]. The functions may be nil, and run on the caller's goroutine.
type Options struct {
	// Progress is called for every piece and file, so it must be quick.
	Progress func(Progress)
	// Warn is told of each thing that is left out, such as a socket, or a link that leads elsewhere.
	// Names in its text are quoted.
	Warn func(error)
	// Exclude, for Open, is asked about each file, folder and link, with its path in the share. An error
	// leaves that out, and goes to Warn.
	Exclude func(path string, info fs.FileInfo) error
	// Overwrite lets Get replace files and links that differ from the share's. It never replaces a folder.
	Overwrite bool
}

func (o Options) withDefaults() Options {
	if o.Progress == nil {
		o.Progress = func(Progress) {}
	}
	if o.Warn == nil {
		o.Warn = func(error) {}
	}
	if o.Exclude == nil {
		o.Exclude = func(string, fs.FileInfo) error { return nil }
	}
	return o
}

// A Stage is what [Open] or [Get] is doing. Later versions may add some.
type Stage string

// The stages.
const (
	Hashing  Stage = "hashing"  // Open reads the files
	Checking Stage = "checking" // Get reads what the folder holds already
	Waiting  Stage = "waiting"  // the sharer is busy with other getters
	Fetching Stage = "fetching"
)

// Progress says how far the work is.
type Progress struct {
	Stage Stage
	// Path is the entry at hand, with slashes. It is the sharer's text, though it has no control codes.
	Path string
	// Files and Bytes are the size of the whole share.
	Files, Bytes int64
	// Done is the bytes that are hashed, or verified and on disk. Fetched is those of them that this call fetched.
	Done, Fetched int64
}

// A Share is a set of files and folders as they were at [Open]. It is safe for concurrent use.
type Share struct {
	paths   source.Paths
	listing *listing.Listing
	id      listing.Hash
	leftOut uint64
	sending chan struct{} // holds a token for each getter that is being sent pieces

	life   context.Context // ends with Close
	cancel context.CancelFunc

	mu         sync.Mutex // orders new work with the end of life
	transfers  sync.WaitGroup
	unregister []func()
}

// Open lists and hashes the paths, each of which a getter gets under its base name. A path that
// is a link is followed. Links inside a folder are shared as links, if they stay inside it.
func Open(ctx context.Context, paths []string, options Options) (*Share, error) {
	options = options.withDefaults()
	resolved, err := source.Resolve(paths)
	if err != nil {
		return nil, err
	}
	s := &Share{paths: resolved, listing: listing.New(os.TempDir()), sending: make(chan struct{}, maxSending)}
	err = resolved.Scan(ctx, s.listing, options.Exclude, func(why error) {
		s.leftOut++
		options.Warn(why)
	})
	if err == nil {
		err = s.hash(ctx, options.Progress)
	}
	if err != nil {
		s.listing.Close()
		return nil, err
	}
	s.life, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

func (s *Share) hash(ctx context.Context, report func(Progress)) error {
	files := s.paths.NewReader()
	defer files.Close()
	buffer := make([]byte, listing.PieceSize)
	progress := Progress{Stage: Hashing, Files: s.listing.Files, Bytes: s.listing.Bytes}
	err := s.listing.Walk(func(e listing.Entry) error {
		progress.Path = e.Path()
		for p := range e.Pieces() {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := files.Read(e, p.Offset, buffer[:p.Size]); err != nil {
				return err
			}
			if err := s.listing.AddHash(buffer[:p.Size]); err != nil {
				return err
			}
			progress.Done += int64(p.Size)
			report(progress)
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.id, err = s.listing.ID()
	return err
}

// Size returns how many files the share has, and their bytes.
func (s *Share) Size() (files, bytes int64) { return s.listing.Files, s.listing.Bytes }

// Close stops serving, and cuts off the transfers that are under way.
func (s *Share) Close() error {
	s.mu.Lock()
	open := s.life.Err() == nil
	s.cancel()
	s.mu.Unlock()
	if !open {
		return nil
	}
	for _, unregister := range s.unregister {
		unregister()
	}
	s.transfers.Wait()
	return s.listing.Close()
}
