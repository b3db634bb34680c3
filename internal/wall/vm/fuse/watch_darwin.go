package fuse

import "errors"

// There is no watcher here: FSEvents needs cgo, and kqueue a descriptor for each file. So the guest asks again.
type watcher struct{}

func newWatcher() *watcher              { return nil }
func (*watcher) add(*node, int) error   { return errors.ErrUnsupported }
func (*watcher) remove(*node)           {}
func (*watcher) descriptor() int        { return -1 }
func (*watcher) read() ([]change, bool) { return nil, true }
func (*watcher) close()                 {}
