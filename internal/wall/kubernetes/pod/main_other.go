//go:build !linux

package pod

// Main does nothing: a pod runs only on Linux.
func Main() {}
