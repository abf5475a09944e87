package multistream

import (
	"github.com/missive/missive/internal/wire/multistream"
	"github.com/missive/missive/internal/wire/prefix"
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// An exchange is a stage that reads lines until the two ends agree, and then passes everything on.
type exchange struct {
	hop        *route.Hop
	lines      prefix.Reader
	negotiator multistream.Negotiator // nil once they have agreed
}

func newExchange(h *route.Hop) exchange {
	return exchange{hop: h, lines: prefix.Reader{Max: multistream.MaxLine}}
}

func (e *exchange) Down(m *message.Message) error { return e.hop.Down(m) }

func (e *exchange) up(m *message.Message, onLine func([]byte) error) error {
	data := m.Data()
	for e.negotiator != nil {
		line, ok, err := e.lines.Next(&data)
		if !ok {
			return err
		}
		if err := onLine(line); err != nil {
			return err
		}
	}
	if len(data) == 0 {
		return nil
	}
	m.SetData(data)
	return e.hop.Up(m)
}
