//go:build !linux

package machine

// Main does nothing, because a machine runs only Linux.
func Main() {}
