package replica

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// stampsSuffix is appended to a tree's name to name the file that holds its listing from when the last sandbox ended.
const stampsSuffix = ".stamps"

// A Server is the sandbox's end of the sync. It keeps each tree in its own directory, and makes no decisions.
type Server struct {
	dir     *safefs.Dir
	owner   *safefs.Info
	watcher *changeWatcher

	// mu is held for each request.
	mu    sync.Mutex
	trees map[string]*servedTree
}

// A servedTree is the sandbox's side of one tree.
type servedTree struct {
	*side
	// saved is set while the stored listing is current.
	saved bool
}

// NewServer opens the directory that holds the copies, which may be unmounted or hidden afterwards. New files get that
// directory's owner. No command may run on a tree before its first sync.
func NewServer(dir string) (*Server, error) {
	top, err := safefs.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	owner, err := top.Stat(".")
	if err != nil {
		return nil, err
	}
	s := &Server{dir: top, watcher: newChangeWatcher(), trees: map[string]*servedTree{}}
	if int(owner.UID) != os.Geteuid() {
		s.owner = &owner
	}
	return s, nil
}

// Close stops listening for changes.
func (s *Server) Close() { s.watcher.close() }

// Serve answers requests until the stream ends.
func (s *Server) Serve(stream io.ReadWriter) error {
	w := newWire(stream, stream)
	w.putNumber(protocol)
	for w.flush() == nil {
		if w.atEnd() {
			return nil
		}
		switch op := w.readCount(lastOp); op {
		case opAwait:
			s.serveAwait(w)
		case opRemember:
			w.putOutcome(s.saveListings())
		default:
			w.fail(s.serveTree(w, op))
		}
	}
	return w.err
}

// serveAwait sends a flag each time a tree may have changed. It ends the stream when the host closes it or sends anything.
func (s *Server) serveAwait(w *wire) {
	ended := make(chan struct{})
	go func() {
		w.atEnd()
		close(ended)
	}()
	for {
		select {
		case <-s.watcher.changed:
			w.putFlag(true)
			if w.flush() != nil {
				s.watcher.signal() // Keep the change for the next connection.
				return
			}
		case <-ended:
			w.fail(io.EOF)
			return
		}
	}
}

// serveTree answers one of the requests that name a tree.
func (s *Server) serveTree(w *wire, op int) error {
	name, within := w.readPath(), w.readScope()
	var known buckets
	if op == opList {
		known = w.readBuckets()
	}
	if w.err != nil {
		return w.err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	mayBeNew := op == opCreate || op == opStore || op == opList && known.empty()
	tree, err := s.openTree(name, within, mayBeNew)
	switch {
	case op == opCreate, err != nil && (op == opList || op == opChanges):
		w.putOutcome(err)
	case err != nil:
		return err
	case op == opList:
		tree.serveList(w, known)
	case op == opChanges:
		tree.serveChanges(w)
	case op == opFetch:
		tree.serveFetch(w)
	default:
		tree.serveStore(w)
	}
	return nil
}

// openTree returns the named tree. It creates a missing directory only if mayBeNew is set, because an empty directory in
// place of a lost copy would make the host remove every file.
func (s *Server) openTree(name string, within scope, mayBeNew bool) (*servedTree, error) {
	if s.trees[name] == nil {
		if mayBeNew {
			top := target{writer: writer{side: &side{owner: s.owner}, unchecked: true}, dir: s.dir, name: name}
			if err := top.mkdir(0); err != nil {
				return nil, err
			}
		}
		root, err := s.dir.Sub(name)
		if errors.Is(err, os.ErrNotExist) {
			return nil, errors.New("the copy is gone")
		}
		if err != nil {
			return nil, err
		}
		tree := &servedTree{side: newSide(root, s.watcher), saved: true}
		tree.owner, tree.beforeFirstScan = s.owner, true
		// A scan trusts a stored entry only if the file still has its stamp.
		if stamps, err := s.dir.OpenFile(name+stampsSuffix, os.O_RDONLY); err == nil {
			_, _ = readPairs(stamps, func(path string, p pair) { tree.seen[path] = entry{p.host, p.stamp} })
			stamps.Close()
		}
		s.trees[name] = tree
	}
	s.trees[name].scope = within
	return s.trees[name], nil
}

// saveListings stores each tree's listing, so that the next sandbox on these copies need not read every file.
func (s *Server) saveListings() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, tree := range s.trees {
		if tree.saved {
			continue
		}
		var data bytes.Buffer
		w := newWire(nil, &data)
		w.putNumber(baseFormat)
		for path, e := range tree.seen {
			w.putPair(path, pair{e.version, e.version, e.stamp})
		}
		f, err := s.dir.OpenFile(name+stampsSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
		if err != nil {
			return err
		}
		w.fail(w.flush())
		_, err = f.Write(data.Bytes())
		if err := errors.Join(w.err, err, f.Close()); err != nil {
			return err
		}
		tree.saved = true
	}
	return nil
}

// refresh scans the tree, sends the outcome, and returns the paths that have changed.
func (t *servedTree) refresh(w *wire, all, deferOpenFiles bool) (changed pathSet, ok bool) {
	err := t.scan(context.Background(), all, deferOpenFiles)
	w.putOutcome(err)
	if err != nil {
		return nil, false
	}
	t.saved = t.saved && len(t.changed) == 0
	return t.takeChanged(), true
}

// serveList sends the entries of each bucket that differs from the host's.
func (t *servedTree) serveList(w *wire, known buckets) {
	if _, ok := t.refresh(w, true, false); !ok {
		return
	}
	now := hashBuckets(t.seen, len(known))
	for i := range now {
		w.putFlag(now[i] != known[i])
	}
	for path, e := range t.seen {
		if i := now.indexOf(path); now[i] != known[i] {
			w.putVersion(e.version)
			w.putText(path)
		}
	}
	w.putVersion(version{})
}

// serveChanges sends the entries that have changed since the last answer to opList or opChanges.
func (t *servedTree) serveChanges(w *wire) {
	all := w.readFlag()
	deferOpenFiles := w.readFlag()
	changed, ok := t.refresh(w, all, deferOpenFiles)
	if !ok {
		return
	}
	w.putCount(len(changed))
	for path := range changed {
		w.putVersion(t.seen[path].version)
		w.putText(path)
	}
}

// serveFetch sends the content of the requested paths.
func (t *servedTree) serveFetch(w *wire) {
	var paths []string
	for n := w.readCount(maxEntries); n > 0 && w.err == nil; n-- {
		paths = append(paths, w.readPath())
	}
	for _, path := range paths {
		w.putContent(t.side, path, t.seen[path].kind)
	}
}

// serveStore applies the host's changes, and then sends the outcome of each.
func (t *servedTree) serveStore(w *wire) {
	to := writer{side: t.side, unchecked: w.readFlag()}
	bytesLeft := int64(math.MaxInt64)
	t.saved = false
	var outcomes []error
	objectMissing := false
	for n := w.readCount(2 * maxEntries); n > 0 && w.err == nil; n-- {
		c := change{path: w.readPath(), to: w.readVersion()}
		r := t.role(c.path)
		err := errChanged
		if w.err != nil || objectMissing && r.usesLockFile() {
			// The refs come last, and none may name an object that is missing.
			w.skipNext(c, &bytesLeft)
		} else {
			_, err = w.applyNext(to, c, &bytesLeft)
		}
		outcomes = append(outcomes, err)
		if err != nil && r == roleObject && c.hasContent() {
			objectMissing = true
		}
	}
	for _, err := range outcomes {
		w.putOutcome(err)
	}
}
