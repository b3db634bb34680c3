//go:build !linux

package guest

// Main does nothing: a guest runs only on Linux.
func Main() {}
