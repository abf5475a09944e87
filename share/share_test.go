//go:build unix

package share

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/base/ticket"
	"github.com/missive/missive/missivetest"
)

func TestATreeArrivesAsItIs(t *testing.T) {
	s := newScene(t, tree{
		"alone": "1", "top/empty": "", "top/hollow/": "", "top/run": "#!", "top/sub/deep/é 猫.txt": "abc", "top/twin": "#!",
		"top/under": noise(1, piece-1), "top/exact": noise(2, piece), "top/over": noise(3, piece+1),
		"top/sub/up": "-> ../run", "top/dangling": "-> ./nothing", "top/to-folder": "-> sub/",
	})
	ok(os.Chmod(filepath.Join(s.from, "top/run"), 0o755|os.ModeSetuid))
	for i, name := range []string{"top", "top/hollow", "top/empty", "top/over"} {
		ok(os.Chtimes(filepath.Join(s.from, name), time.Time{}, time.Unix(int64(i-1)*1e8, 0)))
	}
	s.reshare()
	s.complete(Options{}, 3*piece+8)
	if mode := must(os.Stat(filepath.Join(s.to, "top/run"))).Mode(); mode&os.ModeSetuid != 0 {
		t.Errorf("the mode is %v", mode)
	}

	before := must(os.Stat(s.to))
	s.complete(Options{}, 0)
	if after := must(os.Stat(s.to)); !after.ModTime().Equal(before.ModTime()) {
		t.Error("a repeated Get changed the folder")
	}
}

func TestPathsAsTheyAreTyped(t *testing.T) {
	home := tree{"a/b/file": "1", "a/other/b": "2", "link": "-> a/b", "Link": "3"}.write(t.TempDir())
	t.Chdir(filepath.Join(home, "link"))
	sharer, getter := missivetest.Pair(t, missivetest.Link{})
	for path, want := range map[string][]string{
		".":             {"b", "b/file"},
		"../b/":         {"b", "b/file"},
		"../other/.":    {"other", "other/b"},
		"..":            {"a", "a/b", "a/b/file", "a/other", "a/other/b"},
		"./file":        {"file"},
		home + "/link":  {"link", "link/file"},
		home + "/link/": {"link", "link/file"},
	} {
		to := filepath.Join(t.TempDir(), "new", "folder")
		must(Get(t.Context(), getter, offerPaths(t, sharer, path).ticket, to, Options{}))
		wantNames(t, to, want...)
	}
	for cause, paths := range map[string][]string{
		"nothing to share":          nil,
		`"missing": no such file`:   {"missing"},
		`"": no such file`:          {""},
		"has no name":               {"/"},
		"is a device":               {os.DevNull},
		`would both arrive as "b"`:  {".", "../other/b"},
		`"link": the name collides`: {home + "/link", home + "/Link"},
	} {
		_, err := Open(t.Context(), paths, Options{})
		wantError(t, err, nil, cause)
	}
}

func TestWhatCannotBeSharedIsNamed(t *testing.T) {
	s := newScene(t, tree{
		"top/kept": "1", "top/absolute": "-> /etc", "top/out": "-> ../secret", "top/sly": "-> here/..", "top/here": "-> .",
		"top/\x1b[2J": "2", `top/a\b`: "3", "top/.missive-x.part": "4",
	})
	ok(syscall.Mkfifo(filepath.Join(s.from, "top/pipe"), 0o600))
	s.reshare()
	said := strings.Join(s.warnings, "\n")
	for _, name := range []string{"absolute", "out", "sly", `\x1b[2J`, `a\\b`, ".missive-x.part", "pipe"} {
		if !strings.Contains(said, `"top/`+name+`": `) {
			t.Errorf("no word of %s in %s", name, said)
		}
	}
	var warning error
	must(s.get(Options{Warn: func(err error) { warning = err }}))
	wantError(t, warning, nil, "7 of the sharer's")
	wantNames(t, s.to, "top", "top/here", "top/kept")
}

func TestOnlyWhatIsMissingIsFetched(t *testing.T) {
	files := tree{"a": noise(1, piece), "b": noise(2, 6*piece+5), "c": "last"}
	const rest = 2*piece + 5 + 4
	stopped := func(t *testing.T) (s *scene, partial string) {
		s = newScene(t, files)
		s.stopAt(5 * piece)
		partial = partials(s.to)[0]
		wantNames(t, s.to, filepath.Base(partial), "a")
		return s, partial
	}
	t.Run("same ticket", func(t *testing.T) {
		s, _ := stopped(t)
		s.complete(Options{}, rest)
	})
	t.Run("another sharer of a copy", func(t *testing.T) {
		s, _ := stopped(t)
		s.sharer, s.getter = missivetest.Pair(t, missivetest.Link{})
		s.reshare()
		s.complete(Options{}, rest)
	})
	t.Run("torn", func(t *testing.T) {
		s, partial := stopped(t)
		file := must(os.OpenFile(partial, os.O_RDWR, 0))
		file.WriteAt([]byte("torn"), piece+9)
		file.Truncate(4*piece - 1)
		file.Close()
		s.complete(Options{}, rest+2*piece)
	})
	t.Run("renamed", func(t *testing.T) {
		s, _ := stopped(t)
		ok(os.Rename(filepath.Join(s.from, "b"), filepath.Join(s.from, "d")))
		s.reshare()
		s.complete(Options{}, rest)
	})
	t.Run("edited and shortened", func(t *testing.T) {
		s, _ := stopped(t)
		tree{"b": files["b"][:2*piece] + "new end"}.write(s.from)
		s.reshare()
		s.complete(Options{}, 7+4)
	})
	t.Run("a twin comes later", func(t *testing.T) {
		s, _ := stopped(t)
		tree{"twin": files["b"]}.write(s.from)
		s.reshare()
		s.complete(Options{}, rest+6*piece+5)
	})
	t.Run("killed between link and unlink", func(t *testing.T) {
		s, partial := stopped(t)
		ok(os.Remove(partial))
		s.complete(Options{}, 6*piece+5+4)
		ok(os.Link(filepath.Join(s.to, "b"), partial))
		s.complete(Options{}, 0)
	})
	t.Run("the partial is a link to something else", func(t *testing.T) {
		for _, link := range []func(string, string) error{os.Link, os.Symlink} {
			s, partial := stopped(t)
			precious := filepath.Join(tree{"precious": "mine"}.write(t.TempDir()), "precious")
			ok(os.Remove(partial))
			ok(link(precious, partial))
			must(s.get(Options{}))
			if got := must(os.ReadFile(precious)); string(got) != "mine" {
				t.Errorf("it now has %d bytes", len(got))
			}
		}
	})
}

func TestNothingIsReplacedUnasked(t *testing.T) {
	outside := tree{"file": "mine"}.write(t.TempDir())
	untouched := snapshot(outside)
	for name, there := range map[string]tree{
		"another size":        {"top/file": "mine"},
		"the same size":       {"top/file": "THEIRS"},
		"a link for a file":   {"top/file": "-> " + outside + "/file"},
		"a link to nothing":   {"top/file": "-> " + outside + "/new"},
		"a link for a folder": {"top": "-> " + outside},
		"a file for a folder": {"top": "mine"},
		"a file for a link":   {"top/link": "mine"},
		"a link to another":   {"top/link": "-> elsewhere"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, tree{"first": "1", "top/file": "theirs", "top/link": "-> file"})
			before := snapshot(there.write(s.to))
			_, err := s.get(Options{})
			wantError(t, err, ErrConflict, `"top`)
			wantSame(t, snapshot(s.to), before)
			if seen := <-s.ended; seen.Sent != 0 || !strings.Contains(fmt.Sprint(seen.Err), "already exists") {
				t.Errorf("the sharer saw %+v", seen)
			}
			s.complete(Options{Overwrite: true}, 7)
			wantSame(t, snapshot(outside), untouched)
		})
	}
	t.Run("a folder, even if asked", func(t *testing.T) {
		s := newScene(t, tree{"name": "theirs"})
		tree{"name/": ""}.write(s.to)
		_, err := s.get(Options{Overwrite: true})
		wantError(t, err, nil, "a folder already exists")
	})
	t.Run("a file that appears meanwhile", func(t *testing.T) {
		s := newScene(t, tree{"file": noise(1, 2*piece)})
		_, err := s.get(once(piece, func() { tree{"file": "mine"}.write(s.to) }))
		wantError(t, err, ErrConflict, `"file"`)
		if got := must(os.ReadFile(filepath.Join(s.to, "file"))); string(got) != "mine" {
			t.Errorf("it now has %d bytes", len(got))
		}
		<-s.ended
		s.complete(Options{Overwrite: true}, 0)
	})
	t.Run("a folder that becomes a link meanwhile", func(t *testing.T) {
		s := newScene(t, tree{"a": "1", "top/file": "theirs", "top/new": "2"})
		tree{"top/": ""}.write(s.to)
		options := once(1, func() {
			ok(os.Remove(filepath.Join(s.to, "top")))
			tree{"top": "-> " + outside}.write(s.to)
		})
		options.Overwrite = true
		_, err := s.get(options)
		wantError(t, err, nil, "escapes")
		wantSame(t, snapshot(outside), untouched)
	})
}

func TestNoLinkLeadsOutThroughAnOldOne(t *testing.T) {
	s := newScene(t, tree{"top/direct": "-> old/file", "top/a": "-> b/old/file", "top/b": "-> ."})
	tree{"top/old": "-> " + t.TempDir()}.write(s.to)
	var warnings []error
	must(s.get(Options{Warn: func(err error) { warnings = append(warnings, err) }}))
	wantNames(t, s.to, "top", "top/b", "top/old")
	if len(warnings) != 2 {
		t.Errorf("got %v", warnings)
	}
}

func TestAChangeIsNamedAtBothEnds(t *testing.T) {
	for name, change := range map[string]func(path string){
		"grown":   func(path string) { ok(os.Truncate(path, 100)) },
		"shrunk":  func(path string) { ok(os.Truncate(path, 1)) },
		"gone":    func(path string) { ok(os.Remove(path)) },
		"touched": func(path string) { ok(os.Chtimes(path, time.Time{}, time.Unix(5, 0))) },
		"a pipe": func(path string) {
			ok(os.Remove(path))
			ok(syscall.Mkfifo(path, 0o600))
		},
		"with its size and time kept": func(path string) {
			modified := must(os.Stat(path)).ModTime()
			ok(os.WriteFile(path, []byte("AFTER!"), 0o644))
			ok(os.Chtimes(path, time.Time{}, modified))
		},
	} {
		for _, file := range []string{"file", "top/file"} {
			t.Run(name+"/"+file, func(t *testing.T) {
				s := newScene(t, tree{"a": "1", file: "before"})
				change(filepath.Join(s.from, file))
				_, err := s.get(Options{})
				wantError(t, err, ErrChanged, `"`+file+`"`)
				wantError(t, (<-s.ended).Err, ErrChanged, `"`+file+`"`)
				if strings.Contains(fmt.Sprint(err), s.from) {
					t.Errorf("the getter was told a local path: %v", err)
				}
				if got := snapshot(s.to); got["a"] == "" || got[file] != "" || len(got) != 1+strings.Count(file, "/") {
					t.Errorf("the folder holds %v", got)
				}
			})
		}
	}
}

func TestAnEmptyFileThatGrowsHasChanged(t *testing.T) {
	s := newScene(t, tree{"log": ""})
	tree{"log": "news"}.write(s.from)
	_, err := s.get(Options{})
	wantError(t, err, ErrChanged, `"log"`)
	wantNames(t, s.to)
}

func TestALinkInAFilesPlaceIsNotFollowedOut(t *testing.T) {
	for _, swapped := range []string{"file", "top", "top/file"} {
		s := newScene(t, tree{"file": "public", "top/file": "public"})
		secrets := tree{"file": "SECRET", "top/file": "SECRET"}.write(t.TempDir())
		for _, name := range []string{"file", "top/file"} {
			ok(os.Chtimes(filepath.Join(secrets, name), time.Time{}, must(os.Stat(filepath.Join(s.from, name))).ModTime()))
		}
		ok(os.RemoveAll(filepath.Join(s.from, swapped)))
		tree{swapped: "-> " + filepath.Join(secrets, swapped)}.write(s.from)
		_, err := s.get(Options{})
		wantError(t, err, nil, "the sharer says") // and not that a hash differs
	}
}

func TestTheTicket(t *testing.T) {
	s := newScene(t, tree{"file": "1"})
	first := s.ticket
	s.Close()
	_, err := s.get(Options{})
	wantError(t, err, missive.ErrUnsupported, "does not serve this ticket")
	s.reshare()
	if s.ticket != first {
		t.Errorf("the same files gave %s, then %s", first, s.ticket)
	}
	secret := func(o *offer) string { return string(must(ticket.Parse(o.ticket)).Secret) }
	otherFiles := offerAll(t, s.sharer, tree{"file": "2"}.write(t.TempDir()))
	if secret(otherFiles) == secret(s.offer) || secret(offerAll(t, s.getter, s.from)) == secret(s.offer) {
		t.Error("the secret does not depend on both the files and the key")
	}
	s.ticket = " '" + first[:20] + "\r\n  " + first[20:] + "'\n"
	s.complete(Options{}, 1)
}

func TestGettersAtOnceInOneFolder(t *testing.T) {
	files := tree{"top/big": noise(1, 8*piece), "top/link": "-> big"}
	for i := range 100 {
		files[fmt.Sprint("top/", i%10, "/", i)] = fmt.Sprint(i)
	}
	s := newScene(t, files)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			if _, err := s.get(Options{}); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	wantSame(t, snapshot(s.to), snapshot(s.from))
}

func TestAnotherGettersPartialIsLeftAlone(t *testing.T) {
	s := newScene(t, tree{"file": noise(1, 4*piece)})
	rival := offerAll(t, s.sharer, tree{"file": noise(2, 4*piece)}.write(t.TempDir()))
	options := once(2*piece, func() { must(Get(t.Context(), s.getter, rival.ticket, s.to, Options{})) })
	options.Overwrite = true
	s.complete(options, 4*piece)
}
