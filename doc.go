// Package missive is a peer-to-peer networking stack whose unit is the message.
//
// A [Node] sends a message to an [Addr] on a named protocol, with [Node.Send] or
// [Node.Request], and serves protocols with [Node.Handle]. With no [Option] a message
// is encrypted, authenticated, reliable, ordered, and flow and congestion controlled.
// Options give up what a message does not need, and the node builds the cheapest
// stack that gives the rest. It dials when it has to, over UDP, TCP, QUIC or WebSocket.
//
// [Node.OpenChannel] serves the hottest loops, and [Node.OpenStream] code that wants
// a net.Conn. A server sends to many with [Node.SendAll], follows them with [Node.Presence]
// and a [Roster], and runs net/http or gRPC on a [Node.Listener]; docs/guide.md walks
// through that. Package route is for adding layers and transports.
package missive
