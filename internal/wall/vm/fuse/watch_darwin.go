package fuse

import "errors"

// There is no watcher on macOS: FSEvents needs cgo, and kqueue needs a descriptor for each file. The guest caches for
// only a short time instead.
type watcher struct{}

func newWatcher() *watcher              { return nil }
func (*watcher) add(*node, int) error   { return errors.ErrUnsupported }
func (*watcher) remove(*node)           {}
func (*watcher) descriptor() int        { return -1 }
func (*watcher) read() ([]change, bool) { return nil, true }
func (*watcher) close()                 {}
