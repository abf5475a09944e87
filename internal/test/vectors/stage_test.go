package vectors

import (
	"testing"

	"github.com/missive/missive/internal/test/stagetest"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// roomyMTU is more than any vector needs.
const roomyMTU = 1 << 20

// A stage is one layer of the product's, which takes and gives plain bytes.
type stage struct {
	*stagetest.Harness
	t *testing.T
}

func openStage(t *testing.T, layer route.Layer) stage {
	return stage{stagetest.New(t, layer, roomyMTU), t}
}

func messagesOf(payloads []hexBytes) (messages []*message.Message) {
	for _, payload := range payloads {
		messages = append(messages, message.New(payload))
	}
	return messages
}

func dataOf(messages []*message.Message) (all []hexBytes) {
	for _, m := range messages {
		all = append(all, m.Data())
	}
	return all
}

// encode returns the frames that the stage sends for payloads.
func (s stage) encode(payloads ...hexBytes) []hexBytes {
	s.t.Helper()
	must(s.t, s.Down(messagesOf(payloads)...))
	return dataOf(s.Sent())
}

// decode returns the payloads that the stage finds in frames.
func (s stage) decode(frames ...hexBytes) []hexBytes {
	s.t.Helper()
	for _, m := range messagesOf(frames) {
		must(s.t, s.Up(m))
	}
	return dataOf(s.Delivered())
}

// refusesMalformed gives each of a group's malformed inputs to a new stage.
func refusesMalformed(t *testing.T, group string, layer route.Layer) {
	each(t, group, "malformed", func(t *testing.T, v sample) {
		wantMalformed(t, openStage(t, layer).Up(message.New(v.Bytes)))
	})
}
