//go:build !race

package udp_test

import "testing"

func TestAnsweringDoesNotAllocate(t *testing.T) {
	for _, datagrams := range []int{1, 40} {
		if allocs := testing.AllocsPerRun(200, exchange(t, datagrams)); allocs > 0 {
			t.Errorf("%v allocations to send and receive %d datagrams", allocs, datagrams)
		}
	}
}
