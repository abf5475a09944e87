//go:build linux || darwin || freebsd

package target

import "golang.org/x/sys/unix"

// diskSpace returns the free and the total bytes of the disk at path, or zeros if it does not tell.
func diskSpace(path string) (free, capacity uint64) {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return 0, 0
	}
	//nolint:unconvert // the fields' types differ between systems
	return uint64(max(stat.Bavail, 0)) * uint64(stat.Bsize), uint64(stat.Blocks) * uint64(stat.Bsize)
}
