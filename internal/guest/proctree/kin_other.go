//go:build !linux

package proctree

// New returns the zero Mark: only Linux has the limit.
func New() Mark { return 0 }

// Kill finds nothing here.
func (Mark) Kill(int) error { return nil }
