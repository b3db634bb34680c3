//go:build !linux

package proctree

// New returns the zero Mark, because only Linux has RLIMIT_LOCKS.
func New() Mark { return 0 }

// Kill does nothing on this system.
func (Mark) Kill(int) error { return nil }
