//go:build !linux && !darwin && !windows

package udpsock

// No option is set here, so no control message is sent or received.

import "errors"

type headerLength = uint32

const (
	alignment                            = 4
	fragmentsForbidden, fragmentsAllowed = 1, 0
	sourceOffset4, destinationOffset4    = 0, 0
	packetInfo4Size                      = 4
	bufferOverhead                       = 1
	bufferSetting                        = ""
)

var (
	fragments4, fragments6, reportInfo4, reportInfo6, receiveBufferSize Option

	packetInfo4, packetInfo6  = Option{-1, -1}, Option{-1, -1}
	sourceErrors, queueErrors []error
)

func setOption(uintptr, Option, int) error { return errors.ErrUnsupported }

func getOption(uintptr, Option) (int, error) { return 0, errors.ErrUnsupported }

func forceReceiveBuffer(Conn, int) {}
