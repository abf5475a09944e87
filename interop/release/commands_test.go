package main

import "testing"

func TestSendToListen(t *testing.T) {
	bothWays(t, func(t *testing.T, sending, listening version) {
		listener, file := listening.start(t, "listen"), payload(0, 3<<20)
		sending.run(t, "send", listener.address(), saveFile(t, file))
		check(t, wantData([]byte(listener.stop()), file))
	})
}

func TestPerf(t *testing.T) {
	bothWays(t, func(t *testing.T, measuring, serving version) {
		measuring.run(t, "perf", serving.start(t, "perf", "--serve").address(), "--upload", "1MiB", "--download", "1MiB")
	})
}
