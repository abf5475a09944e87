package terminal

import (
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
)

// WithProgress shows how much of r has been read, if w is a terminal.
func WithProgress(r io.Reader, size int64, w io.Writer) (counted io.Reader, end func(error)) {
	if !Is(w) {
		return r, func(error) {}
	}
	bar := progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(w),
		progressbar.OptionShowBytes(true),
		progressbar.OptionUseIECUnits(true),
		progressbar.OptionShowCount(),
		progressbar.OptionShowTotalBytes(true),
		progressbar.OptionFullWidth(),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionThrottle(100*time.Millisecond),
	)
	// The bar is decoration: its errors, as when a file grows, must not end a transfer.
	counted = io.TeeReader(r, writerFunc(func(b []byte) (int, error) {
		_ = bar.Add(len(b))
		return len(b), nil
	}))
	return counted, func(err error) {
		if err == nil {
			_ = bar.Finish()
		}
		_ = bar.Exit()
		fmt.Fprintln(w)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }
