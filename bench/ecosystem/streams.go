package ecosystem

import (
	"context"
	"fmt"
	"io"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"golang.org/x/sync/errgroup"
)

const (
	downloadProtocol = "/download/1"
	// downloadsAtOnce is within what either host lets a peer open.
	downloadsAtOnce = 32
)

// download has the client read size bytes from each of count streams. Both ends use io.Copy.
func download(count, size int) load {
	return func(ctx context.Context, client, server host.Host, timed func(func() error) error) error {
		server.SetStreamHandler(downloadProtocol, func(s network.Stream) {
			defer s.Close()
			_, _ = io.CopyN(s, filler{}, int64(size)) // the client counts
		})
		return timed(func() error {
			var downloads errgroup.Group
			downloads.SetLimit(downloadsAtOnce)
			for range count {
				downloads.Go(func() error { return downloadOne(ctx, client, server, size) })
			}
			return downloads.Wait()
		})
	}
}

func downloadOne(ctx context.Context, client, server host.Host, size int) error {
	s, err := client.NewStream(ctx, server.ID(), downloadProtocol)
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Reset() })() // the copy then fails
	n, err := io.Copy(filler{}, s)
	if err == nil && n != int64(size) {
		return fmt.Errorf("%d of %d bytes arrived", n, size)
	}
	return err
}

// A filler gives and takes any number of bytes, and touches none.
type filler struct{}

func (filler) Read(b []byte) (int, error) { return len(b), nil }

func (filler) Write(b []byte) (int, error) { return len(b), nil }
