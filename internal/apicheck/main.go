// Command apicheck holds the module's exported API to its record in api.txt. Run it
// in the module's root. It fails if the API has changed incompatibly, or has additions
// that are not recorded; -write records them.
//
// The record is Go source, one section for each public package. Unlike the compiler's
// export data, that can be reviewed, and every later Go reads it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/exp/apidiff"
)

const (
	recordFile   = "api.txt"
	writeCommand = "go run ./internal/apicheck -write"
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
		return fmt.Errorf("these changes would break programs written against %s:\n\t%s\nUndo them. If none of it was ever released, run: %s -force",
			recordFile, strings.Join(broken, "\n\t"), writeCommand)
	case write:
		return os.WriteFile(recordFile, current, 0o644)
	case len(added) > 0:
		return fmt.Errorf("these additions are not in %s, so nothing protects them:\n\t%s\nTo keep them for ever, run: %s",
			recordFile, strings.Join(added, "\n\t"), writeCommand)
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
