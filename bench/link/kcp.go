package link

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/xtaci/kcp-go/v5"

	"github.com/missive/missive/bench/internal/stack"
	"github.com/missive/missive/missivetest"
)

// kcpSlack is how early kcp-go's scheduler may run a task.
const kcpSlack = 5 * time.Millisecond

// scheduleKCPInBubble replaces kcp-go's scheduler, which began in real time.
//
// A scheduler spins while a retransmission is due within the slack, which would
// stop virtual time. So each of its passes begins by sleeping the slack away: the
// 10 ms flushes come on time, and a timeout is seen less than 5 ms late.
var scheduleKCPInBubble = sync.OnceFunc(func() {
	scheduler := kcp.NewTimedSched(1)
	var pause func()
	pause = func() {
		time.Sleep(kcpSlack)
		scheduler.Put(pause, time.Now())
	}
	scheduler.Put(pause, time.Now())
	kcp.SystemTimedSched = scheduler
})

type kcpStack struct{ stack.KCP }

// A kcpFlow is one session, and KCP has no streams within one. So it carries either
// a transfer, or messages and one request at a time.
type kcpFlow struct {
	client, server net.PacketConn
	session        func() (io.ReadWriter, error)
}

func (k kcpStack) open(ctx context.Context, from, to *missivetest.Host, r receiver) (flow, error) {
	scheduleKCPInBubble()
	client, err := from.ListenPacket(ctx, "udp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	server, err := to.ListenPacket(ctx, "udp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	session := sync.OnceValues(func() (io.ReadWriter, error) {
		s, err := k.Dial(client, server.LocalAddr().String())
		if err == nil {
			context.AfterFunc(ctx, func() { _ = s.Close() }) // it fails only if closed already
		}
		return s, err
	})
	return &kcpFlow{client, server, session}, k.Serve(server, func(s io.ReadWriter) error { return serveKCP(s, r) })
}

func serveKCP(s io.ReadWriter, r receiver) error {
	if r.stream != nil {
		_, err := io.Copy(r.stream, s)
		return err
	}
	for buf := make([]byte, 1+smallSize); ; {
		if _, err := io.ReadFull(s, buf); err != nil {
			return err
		}
		if buf[0] == forMessages {
			r.message(buf[1:])
		} else if _, err := s.Write(buf[1:]); err != nil {
			return err
		}
	}
}

func (f *kcpFlow) write(purpose byte, data []byte) (io.Reader, error) {
	s, err := f.session()
	if err == nil {
		_, err = s.Write(append([]byte{purpose}, data...))
	}
	return s, err
}

func (f *kcpFlow) stream(context.Context) (io.Writer, error) { return f.session() }

func (f *kcpFlow) send(_ context.Context, data []byte) error {
	_, err := f.write(forMessages, data)
	return err
}

func (f *kcpFlow) request(_ context.Context, data []byte) error {
	s, err := f.write(forRequest, data)
	if err != nil {
		return err
	}
	reply := make([]byte, len(data))
	_, err = io.ReadFull(s, reply)
	return checkEcho(data, reply, err)
}

func (f *kcpFlow) Close() error { return errors.Join(f.client.Close(), f.server.Close()) }
