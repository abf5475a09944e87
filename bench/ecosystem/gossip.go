package ecosystem

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/missive/missive/bench/internal/report"
	"github.com/missive/missive/bench/internal/trial"
)

const (
	members = 4
	// window is how many messages are under way. Pubsub drops what its queues have no
	// room for, so they are made larger than that.
	window = 128
	queue  = 16 * window
)

// gossip has one member of a full mesh publish, and counts the messages that have
// reached all the others. Signatures, the default, take most of the time.
func gossip(name string, size int, signed bool) trial.Work {
	options := []pubsub.Option{pubsub.WithPeerOutboundQueueSize(queue), pubsub.WithValidateQueueSize(queue)}
	title := fmt.Sprintf("Gossipsub among %d hosts, messages of %d B", members, size)
	if !signed {
		title += ", unsigned"
		options = append(options, pubsub.WithNoAuthor(), pubsub.WithMessageIdFn(func(m *pb.Message) string { return string(m.GetData()[:8]) }))
	}
	return trial.Work{
		Name: name, Peers: messengers, Measures: []report.Measure{{Name: name, Title: title, Unit: "msg/s"}},
		Run: func(ctx context.Context, run trial.Run) ([]float64, error) {
			ctx, cancel := context.WithTimeout(ctx, run.Time+20*time.Second)
			defer cancel()
			m := &mesh{size: size}
			defer m.close()
			if err := m.form(ctx, run.Peer, options); err != nil {
				return nil, err
			}
			if _, err := m.rate(ctx, run.Time/4); err != nil { // to warm up
				return nil, err
			}
			rate, err := m.rate(ctx, run.Time)
			return []float64{rate}, err
		},
	}
}

type mesh struct {
	size      int
	hosts     []host.Host
	topics    []*pubsub.Topic
	inboxes   []*pubsub.Subscription
	published uint64
}

func (m *mesh) form(ctx context.Context, kind string, options []pubsub.Option) error {
	for range members {
		h, err := newHost(kind, nil)
		if err != nil {
			return err
		}
		m.hosts = append(m.hosts, h)
		router, err := pubsub.NewGossipSub(ctx, h, options...)
		if err != nil {
			return err
		}
		topic, err := router.Join("bench")
		if err != nil {
			return err
		}
		m.topics = append(m.topics, topic)
		for _, other := range m.hosts[:len(m.hosts)-1] {
			if err := h.Connect(ctx, peer.AddrInfo{ID: other.ID(), Addrs: other.Addrs()}); err != nil {
				return err
			}
		}
	}
	for i, topic := range m.topics {
		awaitPeers(ctx, topic, i) // it then joins them at once, not at a heartbeat
		inbox, err := topic.Subscribe(pubsub.WithBufferSize(queue))
		if err != nil {
			return err
		}
		m.inboxes = append(m.inboxes, inbox)
	}
	for _, topic := range m.topics { // a router's readiness holds only once all its streams are open
		awaitPeers(ctx, topic, members-1)
	}
	for _, topic := range m.topics { // each speaks once its mesh is whole
		if err := topic.Publish(ctx, m.next(), pubsub.WithReadiness(pubsub.MinTopicSize(members-1))); err != nil {
			return err
		}
		if err := m.receive(ctx); err != nil {
			return err
		}
	}
	return nil
}

func awaitPeers(ctx context.Context, topic *pubsub.Topic, n int) {
	for len(topic.ListPeers()) < n && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
}

func (m *mesh) next() []byte {
	m.published++
	data := make([]byte, m.size)
	binary.BigEndian.PutUint64(data, m.published)
	return data
}

// receive waits for one more message at every member.
func (m *mesh) receive(ctx context.Context) error {
	for i, inbox := range m.inboxes {
		if _, err := inbox.Next(ctx); err != nil {
			return fmt.Errorf("member %d misses a message: %w", i, err)
		}
	}
	return nil
}

// rate publishes for a time, and waits for all of it to arrive.
func (m *mesh) rate(ctx context.Context, d time.Duration) (perSecond float64, err error) {
	start, sent, received := time.Now(), 0, 0
	for err == nil && (sent == 0 || received < sent) {
		if sent == 0 || sent-received < window && time.Since(start) < d {
			sent++
			err = m.topics[0].Publish(ctx, m.next())
		} else {
			received++
			err = m.receive(ctx)
		}
	}
	return float64(received) / time.Since(start).Seconds(), err
}

func (m *mesh) close() {
	for _, h := range m.hosts {
		_ = h.Close() // it reports the gossip that is cut short here on purpose
	}
}
