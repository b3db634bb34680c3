package inotify

import "errors"

// New always fails.
func New() (*Watcher, error) { return nil, errors.ErrUnsupported }

// Add always fails.
func (*Watcher) Add(string) (ID, error) { return 0, errors.ErrUnsupported }

// Drain always reports an overflow, which means that anything may have changed.
func (*Watcher) Drain(func(Event)) (overflowed bool) { return true }

// Wait always fails.
func (*Watcher) Wait() error { return errors.ErrUnsupported }
