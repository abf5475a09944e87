//go:build !(linux || windows || darwin || dragonfly || freebsd || netbsd || openbsd)

package hostwatch

func defaultRoutes() (unknown [2]defaultRoute) { return unknown }
