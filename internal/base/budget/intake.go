package budget

// An Intake is where a channel's large messages come in. The layer that reassembles them
// and the endpoint that keeps them share it, under the connection's lock.
type Intake struct {
	Holder
	// Screen is nil unless the endpoint sees messages just as they are reassembled.
	Screen Screen
}

// A Screen can refuse a message by its first bytes, and so spare the rest of its channel.
type Screen interface {
	// Deadlock says why a message that waits for memory will never get it, or is "".
	Deadlock(head []byte) string
	// Refuse tells whoever waits for the message that it was refused. It reports false if
	// only the end of the channel can do that.
	Refuse(head []byte, why string) bool
}
