package wait_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/missive/missive/internal/base/wait"
)

func TestWaitersWakeByMarkAndThenInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var c wait.Cond
		var woken []int
		cancelled, cancel := context.WithCancel(t.Context())
		for i, mark := range []uint64{5, 2, 2, 2, 9} {
			ctx := t.Context()
			if i == 1 {
				ctx = cancelled
			}
			go func() {
				mu.Lock()
				defer mu.Unlock()
				if c.WaitFor(ctx, &mu, mark) == nil {
					woken = append(woken, i)
				}
			}()
			synctest.Wait()
		}
		step := func(do func(), want ...int) {
			t.Helper()
			mu.Lock()
			do()
			mu.Unlock()
			synctest.Wait()
			if !slices.Equal(woken, want) {
				t.Fatalf("woken: %v, want %v", woken, want)
			}
		}
		step(cancel)
		step(c.Signal, 2)
		step(func() { c.Reach(4) }, 2, 3)
		step(func() { c.Reach(5) }, 2, 3, 0)
		step(c.Broadcast, 2, 3, 0, 4)
	})
}

func TestASignalIsNotLostToACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var c wait.Cond
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			mu.Lock()
			defer mu.Unlock()
			if err := c.Wait(ctx, &mu); err != nil {
				t.Error(err)
			}
		}()
		synctest.Wait()
		mu.Lock()
		defer mu.Unlock()
		cancel()
		c.Signal()
	})
}
