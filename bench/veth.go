package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"

	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/stack"
	"github.com/missive/missive/bench/internal/trial"
)

// The veth works put the sender and the receiver each in a process and a network
// namespace of its own. The namespaces are joined to nothing but each other, and go when
// their processes do. The veth keeps its default offloads, as a network card would.
const (
	receiverIP, senderIP = "10.0.0.1", "10.0.0.2"

	// usualBuffer is Linux's default for net.core.rmem_max. That setting is the whole
	// machine's, so here the sockets trim what they are asked for instead.
	usualBuffer = 212992
)

// isolated runs a command in a new namespace, without the capability that lets a
// program force its buffers past the limit.
var isolated = []string{
	"unshare", "--net", "setpriv", "--bounding-set=-net_admin", "--inh-caps=-net_admin",
	"env", "QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING=true",
}

var vethHost = stack.Host{IP: receiverIP, MaxReceiveBuffer: usualBuffer}

var vethPeers = map[string]struct {
	stack.Stack
	udp bool
}{
	missiveUDP: {stack.Missive{Host: vethHost}, true},
	missiveTCP: {stack.Missive{Host: vethHost, TCP: true}, false},
	tunedTCP:   {stack.Libp2p{Host: vethHost, Tuning: stack.Tuned}, false},
	tunedQUIC:  {stack.Libp2p{Host: vethHost, Tuning: stack.Tuned, QUIC: true}, true},
	floorTCP:   {stack.TCPFloor{Host: vethHost}, false},
}

// A vethLoad is what the sender is to send, and where.
type vethLoad struct {
	Addr   string
	Size   int
	Stream bool
}

func veth(name, title string, load vethLoad, peers []string) trial.Work {
	unit, bytesEach := "M msg/s", float64(load.Size)
	if load.Stream {
		unit, bytesEach = "MB/s", 1
	}
	return trial.Work{
		Name: name, Peers: peers, Unavailable: canIsolate,
		Measures: []report.Measure{{Name: name, Title: "Across a veth of MTU 1,500, with UDP receive buffers of 208 KiB: " + title, Unit: unit}},
		Run: onBareRig(2, func(r *rig) ([]float64, error) {
			w, err := floodVeth(r, load)
			return []float64{w.count() / bytesEach / w.seconds / 1e6}, err
		}),
	}
}

// canIsolate returns the reason, if namespaces cannot be made here.
func canIsolate(ctx context.Context) error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("network namespaces need Linux and root")
	}
	return command(ctx, "unshare", "--net", "ip", "link", "add", "type", "veth")
}

func command(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%q: %w: %q", args, err, out)
	}
	return nil
}

func floodVeth(r *rig, load vethLoad) (window, error) {
	receiver, err := startIsolated(r, "veth-receiver")
	if err != nil {
		return window{}, err
	}
	sender, err := startIsolated(r, "veth-sender")
	if err != nil {
		return window{}, err
	}
	const up = "ip addr add %s/24 dev veth0; ip link set veth0 mtu 1500 up; ip link set lo up"
	const pair = "ip link add veth0 type veth peer name veth0 netns %d; "
	if err := configure(r.ctx, receiver, fmt.Sprintf(pair+up, sender.process.Process.Pid, receiverIP)); err != nil {
		return window{}, err
	}
	if err := configure(r.ctx, sender, fmt.Sprintf(up, senderIP)); err != nil {
		return window{}, err
	}
	load.Addr, err = query[string](receiver, nothing{})
	if err != nil {
		return window{}, err
	}
	if _, err := query[nothing](sender, load); err != nil {
		return window{}, err
	}
	return r.watch(r.counterIn(receiver))
}

// startIsolated returns a child that has entered its namespace, as its first answer shows.
func startIsolated(r *rig, role string) (*child, error) {
	c, err := r.startChild(role, isolated...)
	if err == nil {
		_, err = query[nothing](c, nothing{})
	}
	return c, err
}

// configure runs a script in a child's namespace.
func configure(ctx context.Context, c *child, script string) error {
	return command(ctx, "nsenter", "--net", "--target", strconv.Itoa(c.process.Process.Pid), "sh", "-ec", script)
}

func sayReady() error { return answer(func(nothing) (nothing, error) { return nothing{}, nil }) }

func receiveOverVeth(peer string) error {
	if err := sayReady(); err != nil {
		return err
	}
	sink := new(stack.Sink)
	if _, err := listenForParent(vethPeers[peer], sink); err != nil {
		return err
	}
	return answerRest(func(nothing) (int64, error) { return sink.Bytes(), checkBuffers(peer) })
}

func sendOverVeth(peer string) error {
	if err := sayReady(); err != nil {
		return err
	}
	return answerRest(func(load vethLoad) (nothing, error) {
		send, err := openLoad(vethPeers[peer], load)
		if err != nil {
			return nothing{}, err
		}
		data := payload(load.Size)
		loopInChild(func() error { return send(data) })
		return nothing{}, checkBuffers(peer)
	})
}

func openLoad(s stack.Stack, load vethLoad) (stack.Send, error) {
	client, err := s.NewClient(load.Addr)
	if err != nil {
		return nil, err
	}
	if load.Stream {
		return client.(stack.Streamer).Stream(context.Background())
	}
	return client.(stack.Messenger).Messages(context.Background())
}

// checkBuffers asks the kernel whether this process's UDP sockets have the buffer that the work claims.
func checkBuffers(peer string) error {
	sizes, err := udpReceiveBuffers()
	if err != nil {
		return err
	}
	if vethPeers[peer].udp != (len(sizes) > 0) {
		return fmt.Errorf("%s has %d UDP sockets", peer, len(sizes))
	}
	for _, size := range sizes {
		if size != usualBuffer {
			return fmt.Errorf("a UDP socket was granted a receive buffer of %d bytes, not %d", size, usualBuffer)
		}
	}
	return nil
}
