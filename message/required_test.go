package message_test

import (
	"testing"

	"github.com/missive/missive/message"
)

func TestRequirementsAddUpAndStayApartFromWhatIsProvided(t *testing.T) {
	var conn, own message.Context
	conn.SetRequired(message.Encrypted)
	conn.SetProvided(message.Ordered)
	own.Inherit(&conn)
	own.SetRequired(message.Reliable)
	if own.Required() != message.Encrypted|message.Reliable || own.Provided() != message.Ordered || conn.Required() != message.Encrypted {
		t.Errorf("the message requires %v and has %v; its connection requires %v", own.Required(), own.Provided(), conn.Required())
	}
}
