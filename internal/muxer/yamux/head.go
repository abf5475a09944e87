package yamux

// The library discards what is unread when a stream is reset. Js-libp2p 3 resets a stream right
// after refusing its protocol, if a payload follows the proposal. So that the refusal is not
// lost, the tap keeps the first bytes of each stream, and they outlast a reset.

// headSize holds multistream-select's header and its refusal.
const headSize = 24

// A head is a stream's first bytes. The tap's lock guards it.
type head struct {
	bytes  [headSize]byte
	size   int
	isKept bool // the tap has seen the stream from its first byte
}

// findHead follows the header of a data frame. It returns the head that the frame's body adds to, or nil.
func (t *tap) findHead(id uint32) *head {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.streams[id]
	if s == nil {
		t.lastMissed[id%2] = max(t.lastMissed[id%2], id)
		return nil
	}
	if !s.head.isKept || s.head.size == headSize {
		return nil
	}
	return &s.head
}

// onBody takes a piece of the body of the frame that is arriving.
func (t *tap) onBody(piece []byte) {
	h := t.filling
	if h == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	h.size += copy(h.bytes[h.size:], piece)
}

// readHead reads what the library has discarded of the head.
func (s *stream) readHead(b []byte) int {
	s.tap.mu.Lock()
	defer s.tap.mu.Unlock()
	return copy(b, s.head.bytes[min(s.read, int64(s.head.size)):s.head.size])
}
