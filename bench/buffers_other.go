//go:build !linux

package main

import "errors"

func udpReceiveBuffers() ([]int, error) { return nil, errors.ErrUnsupported }
