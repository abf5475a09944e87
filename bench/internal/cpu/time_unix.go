//go:build unix

package cpu

import (
	"syscall"
	"time"
)

// Time returns the user and system time that this process has used.
func Time() (time.Duration, error) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}
