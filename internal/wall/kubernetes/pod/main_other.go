//go:build !linux

package pod

// Main does nothing, because a pod runs only on Linux.
func Main() {}
