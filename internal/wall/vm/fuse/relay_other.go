//go:build !linux

package fuse

// Main does nothing, because the relay runs only in the guest, on Linux.
func Main() {}
