package share

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lukechampine.com/blake3"

	"github.com/missive/missive"
	"github.com/missive/missive/missivetest"
	"github.com/missive/missive/share/internal/listing"
)

const piece = listing.PieceSize

func must[T any](v T, err error) T {
	ok(err)
	return v
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

// noise returns the same bytes for the same seed.
func noise(seed byte, size int) string {
	b := make([]byte, size)
	rand.NewChaCha8([32]byte{seed}).Read(b)
	return string(b)
}

// A tree gives each path's content. A path that ends in a slash is a folder, and "-> " begins a link's target.
type tree map[string]string

func (files tree) write(dir string) string {
	for name, content := range files {
		path := filepath.Join(dir, name)
		ok(os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			ok(os.Symlink(target, path))
		} else if strings.HasSuffix(name, "/") {
			ok(os.MkdirAll(path, 0o755))
		} else {
			ok(os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return dir
}

// snapshot describes all that is in dir, as far as a share keeps it.
func snapshot(dir string) map[string]string {
	found := map[string]string{}
	ok(filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		name, info := filepath.ToSlash(must(filepath.Rel(dir, path))), must(d.Info())
		switch {
		case info.Mode().IsRegular():
			found[name] = fmt.Sprintf("%x %v %v", blake3.Sum256(must(os.ReadFile(path))), info.Mode()&0o100, info.ModTime())
		case info.IsDir():
			found[name] = fmt.Sprint("folder ", info.ModTime())
		default:
			target, _ := os.Readlink(path)
			found[name] = "-> " + target
		}
		return nil
	}))
	return found
}

func names(dir string) []string { return slices.Sorted(maps.Keys(snapshot(dir))) }

func wantNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got := names(dir); !slices.Equal(got, want) {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

func wantSame(t *testing.T, got, want map[string]string) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Errorf("got  %.2000s\nwant %.2000s", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func wantError(t *testing.T, err, is error, text string) {
	t.Helper()
	if err == nil || is != nil && !errors.Is(err, is) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, is, text)
	}
}

func partials(dir string) []string { return must(filepath.Glob(filepath.Join(dir, ".missive-*.part"))) }

// An offer is a share that a node serves.
type offer struct {
	*Share
	ticket   string
	ended    chan Transfer
	warnings []string
}

// offerAll shares each thing in dir.
func offerAll(t *testing.T, node *missive.Node, dir string) *offer {
	var paths []string
	for _, e := range must(os.ReadDir(dir)) {
		paths = append(paths, filepath.Join(dir, e.Name()))
	}
	return offerPaths(t, node, paths...)
}

func offerPaths(t *testing.T, node *missive.Node, paths ...string) *offer {
	o := &offer{ended: make(chan Transfer, 100)}
	o.Share = must(Open(t.Context(), paths, Options{Warn: func(err error) { o.warnings = append(o.warnings, err.Error()) }}))
	t.Cleanup(func() { o.Close() })
	o.ticket = must(o.Serve(node, func(transfer Transfer) {
		if transfer.Ended {
			o.ended <- transfer
		}
	}))
	return o
}

// A scene is a shared folder's content on offer, and a getter with an empty folder.
type scene struct {
	t *testing.T
	*offer
	sharer, getter *missive.Node
	from, to       string
}

func newScene(t *testing.T, files tree) *scene {
	s := &scene{t: t, from: files.write(t.TempDir()), to: t.TempDir()}
	s.sharer, s.getter = missivetest.Pair(t, missivetest.Link{})
	s.reshare()
	return s
}

func (s *scene) reshare() { s.offer = offerAll(s.t, s.sharer, s.from) }

func (s *scene) get(options Options) (Progress, error) {
	return Get(s.t.Context(), s.getter, s.ticket, s.to, options)
}

// complete gets the share, which must take so many bytes by both ends' counts.
func (s *scene) complete(options Options, fetched int64) {
	s.t.Helper()
	got, err := s.get(options)
	if err != nil {
		s.t.Fatal(err)
	}
	if sent := <-s.ended; got.Fetched != fetched || got.Done != got.Bytes || sent.Sent != fetched || sent.Err != nil {
		s.t.Errorf("got %+v and %+v, want %d bytes fetched", got, sent, fetched)
	}
	wantSame(s.t, snapshot(s.to), snapshot(s.from))
}

// once calls do when a getter has fetched so many bytes.
func once(fetched int64, do func()) Options {
	done := false
	return Options{Progress: func(p Progress) {
		if !done && p.Stage == Fetching && p.Fetched >= fetched {
			done = true
			do()
		}
	}}
}

// stopAt gets so many bytes, and gives up.
func (s *scene) stopAt(fetched int64) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	_, err := Get(ctx, s.getter, s.ticket, s.to, once(fetched, cancel))
	wantError(s.t, err, context.Canceled, "")
	wantError(s.t, (<-s.ended).Err, nil, "the getter says")
}
