package udpsock

const (
	wantedBuffer = 8 << 20
	// enoughBuffer is the least that earns no warning.
	enoughBuffer = 4 << 20
)

// GrowBuffers asks for large buffers, and tells o if the system caps the one for receiving.
func GrowBuffers(c Conn, o *Observer) {
	request(c.SetReadBuffer)
	request(c.SetWriteBuffer)
	size, known := receiveBuffer(c)
	if known && size < enoughBuffer {
		forceReceiveBuffer(c, wantedBuffer)
		size, known = receiveBuffer(c)
	}
	if known && size < enoughBuffer {
		o.bufferCapped(size)
	}
}

// request asks for less until it is granted: the BSDs refuse what Linux would trim.
func request(set func(bytes int) error) {
	for size := wantedBuffer; size >= 1<<20 && set(size) != nil; {
		size /= 2
	}
}

func receiveBuffer(c Conn) (size int, known bool) {
	size, known = receiveBufferSize.get(c)
	return size / bufferOverhead, known
}
