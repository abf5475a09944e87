package books

import (
	"context"
	"sync"
)

// joinCluster returns once this process hears the others, and keeps it so.
func (b *Books) joinCluster(ctx context.Context) error {
	b.exchange.Join(func(ctx context.Context, notice []byte) (int, error) {
		others, err := b.store.Bus.Publish(ctx, notice)
		return others, b.outward(err)
	})
	receive := func(notice []byte) {
		var err error
		if len(notice) == 0 {
			err = b.follow(b.life)
		} else {
			err = b.exchange.Receive(b.life, notice)
		}
		if err != nil {
			b.complain(err)
		}
	}
	first := make(chan error, 1)
	var once sync.Once
	report := func(err error) { once.Do(func() { first <- err }) }
	b.workers.Go(func() {
		for again := true; again; again = b.pause() {
			err := b.store.Bus.Listen(b.life, func() { report(nil) }, receive)
			report(err)
			b.complain(err)
		}
	})
	select {
	case err := <-first:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
