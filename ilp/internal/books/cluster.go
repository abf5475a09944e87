package books

import (
	"context"
	"sync"
)

// joinCluster returns once this process receives the others' notices. It reconnects
// until the books close.
func (b *Books) joinCluster(ctx context.Context) error {
	b.exchange.Join(func(ctx context.Context, notice []byte) (int, error) {
		others, err := b.store.Bus.Publish(ctx, notice)
		return others, b.clientError(err)
	})
	receive := func(notice []byte) {
		var err error
		if len(notice) == 0 {
			err = b.follow(b.lifetime)
		} else {
			err = b.exchange.Receive(b.lifetime, notice)
		}
		if err != nil {
			b.logFault(err)
		}
	}
	first := make(chan error, 1)
	var once sync.Once
	report := func(err error) { once.Do(func() { first <- err }) }
	b.workers.Go(func() {
		for {
			err := b.store.Bus.Listen(b.lifetime, func() { report(nil) }, receive)
			report(err)
			b.logFault(err)
			if !b.pause() {
				return
			}
		}
	})
	select {
	case err := <-first:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
