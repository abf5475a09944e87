package libp2phost

// signal wakes the one goroutine that follows a channel, which must have room for one.
func signal(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}

// A beacon wakes any number of goroutines, which may wait for other things too. Its owner's lock guards it.
type beacon struct{ fired chan struct{} }

// next returns a channel that the next fire closes.
func (b *beacon) next() <-chan struct{} {
	if b.fired == nil {
		b.fired = make(chan struct{})
	}
	return b.fired
}

func (b *beacon) fire() {
	if b.fired != nil {
		close(b.fired)
		b.fired = nil
	}
}
