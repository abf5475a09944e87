package route

// The depths of the built-in layers, for [Spec.Depth]. Those deeper than DepthMuxer serve
// a whole connection, and the rest one channel. On a muxer's stream, a channel has its own
// frame and receipt.
const (
	DepthMultistream = 1000 // agrees on a security protocol, over byte streams
	DepthSecurity    = 900  // Noise and TLS
	DepthPath        = 800  // packets, loss detection and congestion control, over datagrams
	DepthMultiselect = 700  // agrees on a muxer
	DepthFrame       = 600  // message boundaries, over byte streams
	DepthReceipt     = 550  // acknowledgements, over byte streams
	DepthMuxer       = 500  // multigram, yamux, mplex, or a transport's own streams
	DepthRepeat      = 450  // a second copy of small messages
	DepthRetransmit  = 400  // reliability
	DepthOrder       = 300  // order
	DepthCredit      = 200  // flow control
	DepthPack        = 100  // the send queue, which merges and splits messages
)
