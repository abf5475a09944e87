package udpsock

import (
	"github.com/missive/missive/message"
	"github.com/missive/missive/route"
)

// Dispatch returns what a socket's reader is to call with its datagrams.
func Dispatch(r route.Receiver) func(...*message.Message) {
	if d, ok := r.(route.Dispatcher); ok {
		return d.Dispatch
	}
	return r.Receive
}
