package stack

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync"
)

const idSize = 4

// A pipeline matches replies to requests that share a carrier. Each begins with
// an id, which is the index of the slot where its caller waits.
type pipeline struct {
	send func(id, data []byte, alone bool) error // alone: no other request is in flight

	mu    sync.Mutex
	slots []*slot
	free  []*slot
	ended bool
}

type slot struct {
	id    []byte
	reply chan []byte // closed when the pipeline ends
}

// pipelineOver runs a pipeline on a stream whose other end is [echoFrames].
func pipelineOver(stream io.ReadWriter, c *closers) Request {
	w := &sharedWriter{w: stream}
	batched := newBatcher(w, c)
	var frame []byte
	p := &pipeline{send: func(id, data []byte, alone bool) error {
		if !alone {
			return batched.sendFrame(id, data)
		}
		// With nothing to batch, waking the batcher would only add delay.
		frame = appendFrame(frame[:0], id, data)
		_, err := w.Write(frame)
		return err
	}}
	go func() {
		defer p.end()
		_ = readFrames(stream, p.deliver) // callers learn of it from end
	}()
	return p.request
}

type sharedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (s *sharedWriter) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.w.Write(p)
}

func (p *pipeline) request(data []byte) ([]byte, error) {
	s, alone := p.take()
	if s == nil {
		return nil, net.ErrClosed
	}
	if err := p.send(s.id, data, alone); err != nil {
		return nil, err
	}
	reply, ok := <-s.reply
	if !ok {
		return nil, net.ErrClosed
	}
	p.mu.Lock()
	p.free = append(p.free, s)
	p.mu.Unlock()
	return reply, nil
}

func (p *pipeline) take() (s *slot, alone bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return nil, false
	}
	alone = len(p.free) == len(p.slots)
	if last := len(p.free) - 1; last >= 0 {
		s = p.free[last]
		p.free = p.free[:last]
		return s, alone
	}
	s = &slot{binary.BigEndian.AppendUint32(nil, uint32(len(p.slots))), make(chan []byte, 1)}
	p.slots = append(p.slots, s)
	return s, alone
}

// deliver and end are called by the carrier's one reader.
func (p *pipeline) deliver(frame []byte) {
	p.mu.Lock()
	s := p.slots[binary.BigEndian.Uint32(frame)]
	p.mu.Unlock()
	s.reply <- bytes.Clone(frame[idSize:])
}

func (p *pipeline) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = true
	for _, s := range p.slots {
		close(s.reply)
	}
}

// echoFrames answers on the reading goroutine, with one write for each read.
func echoFrames(stream io.ReadWriter) error {
	out := bufio.NewWriterSize(stream, batchSize)
	return readFrames(flushingReader{stream, out}, func(frame []byte) {
		_, _ = out.Write(appendFrame(out.AvailableBuffer(), nil, frame)) // Flush repeats the error
	})
}

// A flushingReader flushes the replies so far before it waits for more requests.
type flushingReader struct {
	io.Reader
	out *bufio.Writer
}

func (r flushingReader) Read(p []byte) (int, error) {
	if err := r.out.Flush(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
