// Command apicheck holds the module's exported API to its record in api.txt. Run it
// in the module's root. It fails if the API has changed incompatibly, or has additions
// that are not recorded; -write records them. It also holds the API to that file as it
// was in each release, which no flag overrides.
//
// The record is Go source, one section for each public package. Unlike the compiler's
// export data, that can be reviewed, and every later Go reads it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"go/types"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/exp/apidiff"

	"github.com/missive/missive/internal/tools/releases"
)

const (
	recordFile   = "api.txt"
	writeCommand = "go run ./internal/tools/apicheck -write"
)

func main() {
	write := flag.Bool("write", false, "rewrite "+recordFile+", unless a change is incompatible")
	force := flag.Bool("force", false, "with -write, record even incompatible changes: only for what was never released")
	flag.Parse()
	if err := run(*write, *force); err != nil {
		fmt.Fprintln(os.Stderr, "apicheck:", err)
		os.Exit(1)
	}
}

func run(write, force bool) error {
	released, err := releases.Load(".")
	if err != nil {
		return err
	}
	return check(released, write, force)
}

func check(released []releases.Release, write, force bool) error {
	public, dependencies, err := loadModule()
	if err != nil {
		return err
	}
	current, err := render(public)
	if err != nil {
		return err
	}
	// Both sides are read back from text, so that they lack the same details.
	now, err := parseRecord(current, dependencies)
	if err != nil {
		return fmt.Errorf("cannot describe the API: %w", err)
	}
	for _, release := range released {
		if err := checkRelease(release, now, dependencies); err != nil {
			return err
		}
	}
	if write && force {
		return os.WriteFile(recordFile, current, 0o644)
	}
	recorded, err := os.ReadFile(recordFile)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; restore it, or begin a record with: %s -force", err, writeCommand)
	} else if err != nil {
		return err
	}
	before, err := parseRecord(recorded, dependencies)
	if err != nil {
		return fmt.Errorf("%s is damaged, or names what the module no longer imports: %w", recordFile, err)
	}
	broken, added := compare(before, now)
	switch {
	case len(broken) > 0:
		return fmt.Errorf("these changes would break programs written against %s:\n\t%s\nUndo them or, since none of it was released, run: %s -force",
			recordFile, strings.Join(broken, "\n\t"), writeCommand)
	case write:
		return os.WriteFile(recordFile, current, 0o644)
	case len(added) > 0:
		return fmt.Errorf("these additions are not in %s, so nothing protects them:\n\t%s\nTo keep them for ever, run: %s",
			recordFile, strings.Join(added, "\n\t"), writeCommand)
	}
	return nil
}

// checkRelease fails if the API has changed incompatibly since a release.
func checkRelease(release releases.Release, now *apidiff.Module, dependencies types.Importer) error {
	recorded, err := fs.ReadFile(release.Files, recordFile)
	if err != nil {
		return fmt.Errorf("release %s: %w", release.Name, err)
	}
	before, err := parseRecord(recorded, dependencies)
	if err != nil {
		return fmt.Errorf("the API of release %s names what the module no longer imports: %w", release.Name, err)
	}
	if broken, _ := compare(before, now); len(broken) > 0 {
		return fmt.Errorf("these changes would break programs written against release %s:\n\t%s\nUndo them",
			release.Name, strings.Join(broken, "\n\t"))
	}
	return nil
}

// compare returns the incompatible changes, and the compatible ones.
func compare(before, now *apidiff.Module) (broken, added []string) {
	for _, change := range apidiff.ModuleChanges(before, now).Changes {
		if change.Compatible {
			added = append(added, change.Message)
		} else {
			broken = append(broken, change.Message)
		}
	}
	return broken, added
}
