//go:build !(linux || darwin || freebsd || windows)

package target

func diskSpace(string) (free, capacity uint64) { return 0, 0 }
