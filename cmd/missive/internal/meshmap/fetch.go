package meshmap

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive"
)

// Gossip alone does not say when a newcomer has the whole map, so it asks a member by
// unicast. The answer is the map's parts and then an end marker. Each unicast begins with
// one of these bytes.
const (
	askForMap byte = iota
	partOfMap
	endOfMap
)

const (
	// withChecksum, after askForMap, asks for the parts' CRC-32 after endOfMap.
	withChecksum byte = 1
	// partSize is small, so that a slow answer is not taken for a lost one.
	partSize = 16 << 10

	askAgainAfter = 2 * time.Second
	joinTimeout   = time.Minute
)

func (r *replica) fetch(ctx context.Context, seeds []missive.Addr) error {
	ctx, cancel := context.WithTimeoutCause(ctx, joinTimeout, fmt.Errorf("no member sent the map within %v", joinTimeout))
	defer cancel()
	if err := r.mesh.Join(ctx, seeds...); err != nil {
		return err
	}
	for ask := time.After(0); ; ask = time.After(askAgainAfter) {
		select {
		case <-ask:
			for _, seed := range seeds {
				if r.channel.Unicast(ctx, seed.ID(), []byte{askForMap, withChecksum}) == nil {
					break // it is a member
				}
			}
		case <-r.arrived:
		case <-r.fetched:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (r *replica) onUnicast(ctx context.Context, from peer.ID, data []byte) error {
	if len(data) == 0 {
		return errors.New("an empty unicast")
	}
	switch body := data[1:]; data[0] {
	case askForMap:
		return r.sendMap(ctx, from, bytes.HasPrefix(body, []byte{withChecksum}))
	case partOfMap:
		return r.onPart(body)
	case endOfMap:
		return r.onEnd(body)
	}
	return nil
}

func (r *replica) onPart(part []byte) error {
	if _, err := r.data.Merge(part); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checksum = crc32.Update(r.checksum, crc32.IEEETable, part)
	signal(r.arrived)
	return nil
}

func (r *replica) onEnd(checksum []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	got := r.checksum
	r.checksum = 0
	if len(checksum) >= crc32.Size && binary.BigEndian.Uint32(checksum) != got {
		return errors.New("a part of the map was lost")
	}
	signal(r.fetched)
	return nil
}

func signal(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

func (r *replica) sendMap(ctx context.Context, to peer.ID, summed bool) error {
	r.mu.Lock()
	channel := r.channel
	r.mu.Unlock()
	checksum := crc32.NewIEEE()
	for _, part := range r.data.Parts(partSize) {
		checksum.Write(part)
		if err := channel.Unicast(ctx, to, append([]byte{partOfMap}, part...)); err != nil {
			return err
		}
	}
	end := []byte{endOfMap}
	if summed {
		end = checksum.Sum(end)
	}
	return channel.Unicast(ctx, to, end)
}
