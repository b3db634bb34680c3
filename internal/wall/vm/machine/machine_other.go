//go:build !linux

package machine

// Main returns at once: a machine runs Linux.
func Main() {}
