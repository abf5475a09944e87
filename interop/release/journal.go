package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// A journal is what a peer's handlers have seen, by topic. Tests wait for it, and so
// need not sleep.
type journal struct {
	mu      sync.Mutex
	topics  map[string][]string
	changed chan struct{} // closed at the next entry; nil if nobody waits
}

// A Query asks for all of a topic's entries, once there are at least Count, and once
// Entry, if it is set, is among them.
type Query struct {
	Topic string
	Count int
	Entry string
}

func (j *journal) add(topic, entry string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.topics == nil {
		j.topics = map[string][]string{}
	}
	j.topics[topic] = append(j.topics[topic], entry)
	if j.changed != nil {
		close(j.changed)
		j.changed = nil
	}
}

func (j *journal) await(ctx context.Context, q Query) ([]string, error) {
	for {
		entries, changed := j.read(q.Topic)
		if len(entries) >= q.Count && (q.Entry == "" || slices.Contains(entries, q.Entry)) {
			return entries, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("the journal has %d entries, and not %+v: %w", len(entries), q, context.Cause(ctx))
		}
	}
}

func (j *journal) read(topic string) (entries []string, changed <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.changed == nil {
		j.changed = make(chan struct{})
	}
	return j.topics[topic], j.changed
}

// Await answers a query of the peer's journal.
func (p *Peer) Await(q Query, entries *[]string) error {
	ctx, cancel := withWaitLimit()
	defer cancel()
	found, err := p.journal.await(ctx, q)
	*entries = append(*entries, found...)
	return err
}
