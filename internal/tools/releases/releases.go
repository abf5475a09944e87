// Package releases reads the released commits from git's history, for the checks that
// hold the present code to them.
package releases

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// ListFile names the released commits. It is in the root of the repository.
const ListFile = "releases.txt"

// A branch or a tag can be moved, and a short hash can become ambiguous.
var fullHash = regexp.MustCompile(`^[0-9a-f]{40}$`)

// A Release is one released commit.
type Release struct {
	// Name is the short form of its hash.
	Name string
	// Files is its tree, in memory.
	Files fs.FS
}

// Load returns the releases of the repository at root, of which there is at least one.
func Load(root string) ([]Release, error) {
	list, err := os.ReadFile(filepath.Join(root, ListFile))
	if err != nil {
		return nil, err
	}
	var all []Release
	for i, line := range strings.Split(string(list), "\n") {
		commit := strings.TrimSpace(line)
		if commit == "" || commit[0] == '#' {
			continue
		}
		if !fullHash.MatchString(commit) {
			return nil, fmt.Errorf("%s:%d: %q is not a commit's full hash", ListFile, i+1, commit)
		}
		files, err := readTree(root, commit)
		if err != nil {
			return nil, fmt.Errorf("cannot read release %s: %w", commit[:7], err)
		}
		all = append(all, Release{Name: commit[:7], Files: files})
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s names no release", ListFile)
	}
	return all, nil
}

func readTree(root, commit string) (fs.FS, error) {
	shallow, err := git(root, "rev-parse", "--is-shallow-repository")
	if err != nil {
		return nil, fmt.Errorf("this needs git, and a clone with its history: %w", err)
	}
	archive, err := git(root, "archive", "--format=zip", "-0", commit)
	if err != nil && string(bytes.TrimSpace(shallow)) == "true" {
		return nil, fmt.Errorf("this clone is shallow, so run git fetch --unshallow: %w", err)
	} else if err != nil {
		return nil, err
	}
	return zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
}

func git(root string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("git", args...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("git %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}
