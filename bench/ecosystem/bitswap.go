package ecosystem

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/ipfs/boxo/bitswap"
	"github.com/ipfs/boxo/bitswap/network/bsnet"
	"github.com/ipfs/boxo/blockstore"
	blocks "github.com/ipfs/go-block-format"
	"github.com/ipfs/go-cid"
	"github.com/ipfs/go-datastore"
	dssync "github.com/ipfs/go-datastore/sync"
	"github.com/libp2p/go-libp2p/core/host"
)

// wantsAtOnce is within the 1,024 that a server queues for a peer. It drops the rest, and
// the client is slow to ask again.
const wantsAtOnce = 512

// fetch has the client's bitswap get size bytes from the server's memory, in one session and with
// default options. Bitswap hashes each block as it arrives; the bytes are compared afterwards.
func fetch(size, blockSize int) load {
	content := sync.OnceValue(func() []blocks.Block { return randomBlocks(size, blockSize) })
	return func(ctx context.Context, client, server host.Host, timed func(func() error) error) error {
		store := newStore()
		if err := store.PutMany(ctx, content()); err != nil {
			return err
		}
		var wanted []cid.Cid
		for _, block := range content() {
			wanted = append(wanted, block.Cid())
		}
		seeder := bitswap.New(ctx, bsnet.NewFromIpfsHost(server), nil, store)
		defer seeder.Close()
		fetcher := bitswap.New(ctx, bsnet.NewFromIpfsHost(client), nil, newStore())
		defer fetcher.Close()

		got := make(map[cid.Cid][]byte, len(wanted))
		err := timed(func() error {
			session := fetcher.NewSession(ctx)
			for batch := range slices.Chunk(wanted, wantsAtOnce) {
				arrivals, err := session.GetBlocks(ctx, batch)
				if err != nil {
					return err
				}
				for block := range arrivals {
					got[block.Cid()] = block.RawData()
				}
			}
			return ctx.Err()
		})
		if err != nil {
			return fmt.Errorf("after %d of %d blocks: %w", len(got), len(wanted), err)
		}
		for _, block := range content() {
			if !bytes.Equal(got[block.Cid()], block.RawData()) {
				return fmt.Errorf("block %v is missing or wrong", block.Cid())
			}
		}
		return nil
	}
}

func newStore() blockstore.Blockstore {
	return blockstore.NewBlockstore(dssync.MutexWrap(datastore.NewMapDatastore()))
}

func randomBlocks(size, blockSize int) (all []blocks.Block) {
	random := rand.NewChaCha8([32]byte{})
	for ; size > 0; size -= blockSize {
		data := make([]byte, min(size, blockSize))
		_, _ = random.Read(data) // never fails
		all = append(all, blocks.NewBlock(data))
	}
	return all
}
