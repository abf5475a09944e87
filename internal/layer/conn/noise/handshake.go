package noise

import (
	"bytes"
	"slices"

	"github.com/flynn/noise"
)

// A handshake is one run of a Noise pattern.
type handshake struct {
	config noise.Config
	state  *noise.HandshakeState // nil after a message failed
	steps  []step
	// The keys for each direction, once the pattern is complete.
	send, receive *noise.CipherState
}

// A step is a payload that we wrote, or a message that we read.
type step struct {
	wrote bool
	data  []byte
}

// begin starts a handshake; config need only hold the pattern and what it knows ahead.
func (k *keyPairs) begin(config noise.Config) *handshake {
	config.CipherSuite = noise.NewCipherSuite(k, noise.CipherChaChaPoly, noise.HashSHA256)
	config.StaticKeypair, config.EphemeralKeypair = pair(k.id.static), pair(k.ephemeral)
	return &handshake{config: config}
}

func (h *handshake) write(payload []byte) ([]byte, error) { return h.run(step{true, payload}) }

// read returns a message's payload. A message that fails changes nothing, so a
// forged one cannot spoil the handshake.
func (h *handshake) read(message []byte) ([]byte, error) {
	return h.run(step{false, bytes.Clone(message)})
}

// run makes one step, and returns the message that it wrote or the payload that it read.
func (h *handshake) run(next step) (out []byte, err error) {
	todo := []step{next}
	if h.state == nil { // the library cannot undo a failure, so go through the good steps again
		h.state, err = noise.NewHandshakeState(h.config)
		if err != nil {
			return nil, err
		}
		todo = slices.Concat(h.steps, todo)
	}
	for _, s := range todo {
		if s.wrote {
			out, h.send, h.receive, err = h.state.WriteMessage(nil, s.data)
		} else {
			out, h.send, h.receive, err = h.state.ReadMessage(nil, s.data)
		}
		if err != nil {
			h.state = nil
			return nil, err
		}
	}
	if !h.config.Initiator {
		h.send, h.receive = h.receive, h.send
	}
	h.steps = append(h.steps, next)
	return out, nil
}
