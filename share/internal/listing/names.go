package listing

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// A file that is still arriving has a name that begins and ends so. No entry may.
const (
	PartialPrefix = ".missive-"
	PartialSuffix = ".part"
)

// IsPartial reports whether name is one for a file that is still arriving.
func IsPartial(name string) bool {
	return strings.HasPrefix(name, PartialPrefix) && strings.HasSuffix(name, PartialSuffix)
}

// CheckName says why an entry cannot have this name.
func CheckName(name string) error {
	if len(name) > MaxName {
		return fmt.Errorf("the name is over the limit of %d bytes", MaxName)
	}
	if !utf8.ValidString(name) {
		return errors.New("the name is not UTF-8")
	}
	switch folded := fold(name); {
	case folded == "" || folded == "." || folded == "..":
		return errors.New("the name is empty, or stands for another folder")
	case strings.ContainsAny(name, `/\`):
		return errors.New("the name has a slash or a backslash")
	case strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("the name has a control code")
	case IsPartial(folded):
		return errors.New("the name is that of an unfinished download")
	case runtime.GOOS == "windows" && !fitsWindows(name):
		return errors.New("the name is not one that Windows allows")
	}
	return nil
}

// fitsWindows refuses drives, streams, what Windows would trim and, when run there, devices.
func fitsWindows(name string) bool {
	return filepath.IsLocal(name) && !strings.ContainsAny(name, `<>:"|?*`) && strings.TrimRight(name, ". ") == name
}

// CheckTarget says why a link at some depth cannot have this target. A link stays within the
// shared path that it is in. It may climb only at first, since ".." after another link could be anywhere.
func CheckTarget(target string, depth int) error {
	if target == "" || len(target) > MaxPath {
		return fmt.Errorf("the link's target is empty, or over the limit of %d bytes", MaxPath)
	}
	errOutside := errors.New("the link may lead out of the shared folder")
	if depth == 0 || target[0] == '/' {
		return errOutside
	}
	mayClimb := depth - 1
	for step := range strings.SplitSeq(target, "/") {
		switch step {
		case "", ".":
		case "..":
			if mayClimb == 0 {
				return errOutside
			}
			mayClimb--
		default:
			if err := CheckName(step); err != nil {
				return fmt.Errorf("in the link's target, %w", err)
			}
			mayClimb = 0
		}
	}
	return nil
}

// fold returns one spelling for all the names that some disk takes for the same: whatever their
// case, however their accents are composed, and without the invisible marks that HFS+ ignores.
func fold(name string) string {
	visible := strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, name)
	return norm.NFD.String(cases.Fold().String(norm.NFD.String(visible)))
}
