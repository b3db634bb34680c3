//go:build !linux

package fuse

// Main returns at once: the relay runs only in the guest.
func Main() {}
