//go:build !linux

package fileserver

// Main returns at once: the relay runs only in the guest.
func Main() {}
