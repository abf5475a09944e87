//go:build !unix

package messages

import "os"

func endWrites(*os.File) {}
