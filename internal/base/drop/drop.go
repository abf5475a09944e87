// Package drop names the reasons for which the built-in parts discard something.
// The names are shown to users, in statistics and metrics.
package drop

// The reasons.
const (
	Malformed      = "malformed"          // not a packet of ours, or cut short
	Forged         = "forged"             // failed authentication
	Replayed       = "replayed"           // an authentic packet, seen before
	UnknownConn    = "unknown_connection" // for no connection that exists
	Unproven       = "unproven_address"   // would exceed three times what the address sent
	HandshakeLimit = "handshake_limit"
	ConnLimit      = "connection_limit"
	StreamLimit    = "stream_limit"
	RequestLimit   = "request_limit"  // a request that would have waited for a slot for ever
	BufferLimit    = "buffer_limit"   // a message, channel or connection that there was no memory for
	UnwantedReply  = "unwanted_reply" // a libp2p peer answered a one-way message
	Hearsay        = "hearsay"        // an unverified address from a peer, which is not to be dialled
	Gated          = "gated"          // a dial or a connection that a gater has refused
	Origin         = "origin_refused" // a web page that may not connect
	Handshake      = "handshake_failed"
	NoPath         = "no_path" // an unreliable message, while its session had no connection
	SendFailed     = "send_failed"
	TooLarge       = "too_large"     // queued before the path's MTU shrank
	UnknownFrame   = "unknown_frame" // from a newer version
	ClosedChannel  = "closed_channel"
	Duplicate      = "duplicate"
	Stale          = "stale"      // overtaken on an ordered, unreliable channel
	Superseded     = "superseded" // a newer Latest message took its place
	Incomplete     = "incomplete" // part of an unreliable message was lost
	Expired        = "expired"
	QueueFull      = "queue_full"    // the oldest unreliable message made room
	ReceiverFull   = "receiver_full" // no flow control, and no room
	Cancelled      = "cancelled"     // a request that nobody waited for any more
	NoHandler      = "no_handler"
	HandlerFailed  = "handler_failed"
	Closing        = "closing"       // received, but the node closed before a handler ran
	ListenerFull   = "listener_full" // a stream, while too many waited for Accept
	RelayLimit     = "relay_limit"   // a reservation or circuit refused, or a circuit ended, for a limit
	RelayRefused   = "relay_refused" // refused for another reason
	PunchLimit     = "punch_limit"
	AutoNATLimit   = "autonat_limit" // a request to be dialled back
	SlowSubscriber = "event_queue"   // an event that its subscriber had no room for
)
