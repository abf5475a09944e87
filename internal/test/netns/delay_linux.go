package netns

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A DelayLine carries packets between two TUN devices, and holds each for a fixed
// time. It stands in for netem, which not every kernel has.
//
// The devices offer no offload, so the kernel cuts TCP's and UDP's super-packets into
// packets before they enter the line.
type DelayLine struct {
	t             testing.TB
	delay         time.Duration
	workers       sync.WaitGroup
	Carried, Late atomic.Int64 // packets
}

const (
	linePackets = 4096                 // held in each direction; more wait in the device
	lateAfter   = 4 * time.Millisecond // a stall this long bunches up half of a small buffer
)

// NewDelayLine adds a device to each of two namespaces, and joins them until the test ends.
func NewDelayLine(delay time.Duration, a *Namespace, aDevice string, b *Namespace, bDevice string) *DelayLine {
	d := &DelayLine{t: a.t, delay: delay}
	d.t.Cleanup(d.workers.Wait) // runs after the devices have closed
	aEnd, bEnd := openTUN(a, aDevice), openTUN(b, bDevice)
	d.carry(aEnd, bEnd)
	d.carry(bEnd, aEnd)
	return d
}

func openTUN(ns *Namespace, device string) *os.File {
	tun := Open(ns, func() (*os.File, error) {
		request, err := unix.NewIfreq(device)
		if err != nil {
			return nil, err
		}
		request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
		// Not os.OpenFile: the poller must not see the descriptor before it has a device.
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, os.NewSyscallError("open /dev/net/tun", err)
		}
		if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
			unix.Close(fd)
			return nil, os.NewSyscallError("TUNSETIFF", err)
		}
		return os.NewFile(uintptr(fd), device), nil
	})
	// With no address for IPv6, nothing is sent before both ends are up.
	ns.Shell("ip link set " + device + " txqueuelen 10000 addrgenmode none")
	return tun
}

func (d *DelayLine) carry(from, to *os.File) {
	type packet struct {
		data []byte
		due  time.Time
	}
	held := make(chan packet, linePackets)
	d.workers.Go(func() {
		defer close(held)
		buf := make([]byte, 1<<16)
		for {
			n, err := from.Read(buf)
			if err != nil {
				d.report(err)
				return
			}
			held <- packet{append([]byte(nil), buf[:n]...), time.Now().Add(d.delay)}
		}
	})
	d.workers.Go(func() {
		for p := range held {
			time.Sleep(time.Until(p.due))
			d.Carried.Add(1)
			if time.Since(p.due) > lateAfter {
				d.Late.Add(1)
			}
			_, err := to.Write(p.data)
			d.report(err)
		}
	})
}

func (d *DelayLine) report(err error) {
	if err != nil && !errors.Is(err, os.ErrClosed) {
		d.t.Errorf("delay line: %v", err)
	}
}
