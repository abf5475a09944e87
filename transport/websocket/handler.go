package websocket

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"net/netip"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/route"
)

// A Handler is the transport for a node that lives in an HTTP server of yours. It opens no
// listener: the WebSocket addresses in the node's Config.Listen are those at which peers reach
// the handler, and are announced as they stand. It dials as the transport from [New] does.
//
// It serves whatever path it is mounted under, and answers 503 before its node has started and
// after that has closed. A peer's address is the request's RemoteAddr, which middleware may set
// behind a reverse proxy.
type Handler interface {
	route.Transport
	http.Handler
}

// NewHandler returns a handler for one node. TLS is the server's business, so ListenTLS is not used.
func NewHandler(config Config) Handler { return &handler{transport: newTransport(config)} }

type handler struct {
	*transport

	// The first that Listen was given, under the transport's lock.
	public   ma.Multiaddr
	receiver route.Receiver
}

func (h *handler) Listen(addr ma.Multiaddr, r route.Receiver) (ma.Multiaddr, error) {
	a, err := parse(addr)
	if err != nil {
		return nil, err
	}
	target, err := a.url()
	if err != nil {
		return nil, err
	}
	if manet.IsIPUnspecified(addr) || target.Port() == "0" {
		return nil, errors.New("a websocket.Handler opens no listener: give the host and port at which peers reach your server")
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, route.ErrClosed
	}
	if h.receiver == nil {
		h.public, h.receiver = addr, r
	}
	return addr, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	h.mu.Lock()
	public, receiver, closed := h.public, h.receiver, h.closed
	h.mu.Unlock()
	switch {
	case receiver == nil || closed:
		http.Error(w, "no node is listening here", http.StatusServiceUnavailable)
	case request.ProtoMajor > 1:
		http.Error(w, "a node listens here for WebSockets, which need HTTP/1.1", http.StatusHTTPVersionNotSupported)
	default:
		switching := &switcher{ResponseWriter: w}
		if ws := accept(switching, request, receiver); ws != nil {
			a, _ := split(public)
			_, _ = h.adopt(ws, switching.socket, public, a.at(clientOf(request)), receiver) // it has closed the socket
		}
	}
}

// clientOf reads RemoteAddr, to which middleware may have given no port.
func clientOf(request *http.Request) net.Addr {
	client, err := netip.ParseAddrPort(request.RemoteAddr)
	if err != nil {
		ip, _ := netip.ParseAddr(request.RemoteAddr) // a Unix socket has none
		client = netip.AddrPortFrom(ip, 0)
	}
	return net.TCPAddrFromAddrPort(client)
}

// A switcher gives the WebSocket library a socket of ours. It holds back the status 101 until it
// has the connection, so a server that cannot give that up still answers with an error.
type switcher struct {
	http.ResponseWriter
	socket *socket
	err    error // why there is none
}

func (s *switcher) WriteHeader(status int) {
	if status != http.StatusSwitchingProtocols {
		s.ResponseWriter.WriteHeader(status)
	}
}

// Write puts the cause in place of the library's "Internal Server Error".
func (s *switcher) Write(b []byte) (int, error) {
	if s.err != nil {
		b = []byte("the server's middleware does not let a connection be hijacked: " + s.err.Error() + "\n")
	}
	return s.ResponseWriter.Write(b)
}

// Hijack takes the connection, which clears the server's deadlines.
func (s *switcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	c, buffers, err := http.NewResponseController(s.ResponseWriter).Hijack()
	if err != nil {
		s.err = err
		return nil, nil, err
	}
	s.socket = newSocket(c)
	// A failure stays in the buffer, and ends the connection at its first use.
	_, _ = buffers.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = s.Header().Write(buffers)
	_, _ = buffers.WriteString("\r\n")
	_ = buffers.Flush()
	return s.socket, buffers, nil
}
