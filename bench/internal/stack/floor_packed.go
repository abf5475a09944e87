package stack

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
)

// PackedFloor fills datagrams to the brim, seals them with AES-GCM and sends
// them with segmentation offload. It has no boundaries, acknowledgements or
// flow control: about the least that an encrypted stack on UDP can cost.
// It needs Linux.
type PackedFloor struct {
	GRO bool // receive with offload too, which loopback flatters
}

const (
	counterSize    = 8
	tagSize        = 16
	packedPayload  = maxDatagram - counterSize - tagSize
	packedPerWrite = 44 // datagrams in the 64 KiB that one write may carry
)

// A sealer protects datagrams, each of which begins with its nonce's counter.
type sealer struct {
	aead  cipher.AEAD
	nonce [12]byte
}

func newSealer() (*sealer, error) {
	block, err := aes.NewCipher(make([]byte, 16))
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCM(block)
	return &sealer{aead: aead}, err
}

func (s *sealer) appendSealed(batch, payload []byte) []byte {
	binary.BigEndian.PutUint64(s.nonce[:], binary.BigEndian.Uint64(s.nonce[:])+1)
	return s.aead.Seal(append(batch, s.nonce[:counterSize]...), s.nonce[:], payload, nil)
}

func (s *sealer) open(datagram []byte) ([]byte, error) {
	sealed := datagram[copy(s.nonce[:counterSize], datagram):]
	return s.aead.Open(sealed[:0], s.nonce[:], sealed, nil)
}

// Listen implements [Stack].
func (f PackedFloor) Listen(sink *Sink) (Server, error) {
	sealer, err := newSealer()
	if err != nil {
		return Server{}, err
	}
	socket, err := listenUDP()
	if err != nil {
		return Server{}, err
	}
	if f.GRO {
		if err := enableGRO(socket); err != nil {
			return Server{}, errors.Join(err, socket.Close())
		}
	}
	go func() {
		buf := make([]byte, 64<<10)
		for {
			n, err := socket.Read(buf)
			if err != nil {
				return
			}
			for datagram := range slices.Chunk(buf[:n], maxDatagram) {
				if payload, err := sealer.open(datagram); err == nil {
					sink.Count(payload)
				}
			}
		}
	}()
	return Server{Addr: socket.LocalAddr().String(), Close: socket.Close}, nil
}

// NewClient implements [Stack].
func (PackedFloor) NewClient(addr string) (io.Closer, error) {
	socket, err := dialUDP(addr)
	return packedClient{socket}, err
}

type packedClient struct{ *net.UDPConn }

func (c packedClient) Messages(ctx context.Context) (Send, error) { return c.Stream(ctx) }

func (c packedClient) Stream(context.Context) (Send, error) {
	sealer, err := newSealer()
	if err != nil {
		return nil, err
	}
	payload := make([]byte, packedPayload)
	batch := make([]byte, 0, packedPerWrite*maxDatagram)
	filled := 0
	return func(data []byte) error {
		for len(data) > 0 {
			n := copy(payload[filled:], data)
			data, filled = data[n:], filled+n
			if filled == packedPayload {
				batch, filled = sealer.appendSealed(batch, payload), 0
			}
			if len(batch) == cap(batch) {
				if _, err := c.Write(batch); err != nil {
					return err
				}
				batch = batch[:0]
			}
		}
		return nil
	}, enableGSO(c.UDPConn)
}
