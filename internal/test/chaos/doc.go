// Package chaos is a seeded random test of the whole node, through its public API.
//
// A seed makes a plan: a transport, limits, faults and a mix of calls. Two nodes follow
// it, and all that their callers and handlers see goes into a history. Then the network
// heals, the nodes are probed and closed, and check holds the history to the promises.
//
//	go test ./internal/test/chaos                                  # fixed seeds, in virtual time
//	MISSIVE_CHAOS_SEEDS=1000-1999 go test ./internal/test/chaos    # others, or just one
//	MISSIVE_CHAOS_SEEDS=7 bash .ci/suites/chaos.sh            # on loopback sockets
//
// A seed fixes the plan and each caller's choices, but not how goroutines are scheduled.
// To meet a rare failure again, repeat its seed with -count. With -artifacts, go test
// keeps each whole history.
package chaos
