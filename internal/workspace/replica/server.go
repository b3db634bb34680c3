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
	conn := newWire(stream, stream)
	conn.putNumber(protocol)
	for conn.flush() == nil {
		if conn.atEnd() {
			return nil
		}
		switch op := conn.readCount(lastOp); op {
		case opAwait:
			s.serveAwait(conn)
		case opRemember:
			conn.putOutcome(s.saveListings())
		default:
			conn.fail(s.serveTree(conn, op))
		}
	}
	return conn.err
}

// serveAwait sends a flag each time a tree may have changed. It ends the stream when the host closes it or sends anything.
func (s *Server) serveAwait(conn *wire) {
	ended := make(chan struct{})
	go func() {
		conn.atEnd()
		close(ended)
	}()
	for {
		select {
		case <-s.watcher.changed:
			conn.putFlag(true)
			if conn.flush() != nil {
				s.watcher.signal() // Keep the change for the next connection.
				return
			}
		case <-ended:
			conn.fail(io.EOF)
			return
		}
	}
}

// serveTree answers one of the requests that name a tree.
func (s *Server) serveTree(conn *wire, op int) error {
	name, within := conn.readPath(), conn.readScope()
	var known buckets
	if op == opList {
		known = conn.readBuckets()
	}
	if conn.err != nil {
		return conn.err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	mayBeNew := op == opCreate || op == opStore || op == opList && known.empty()
	tree, err := s.openTree(name, within, mayBeNew)
	switch {
	case op == opCreate, err != nil && (op == opList || op == opChanges):
		conn.putOutcome(err)
	case err != nil:
		return err
	case op == opList:
		tree.serveList(conn, known)
	case op == opChanges:
		tree.serveChanges(conn)
	case op == opFetch:
		tree.serveFetch(conn)
	default:
		tree.serveStore(conn)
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
		codec := newWire(nil, &data)
		codec.putNumber(baseFormat)
		for path, e := range tree.seen {
			codec.putPair(path, pair{e.version, e.version, e.stamp})
		}
		f, err := s.dir.OpenFile(name+stampsSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
		if err != nil {
			return err
		}
		codec.fail(codec.flush())
		_, err = f.Write(data.Bytes())
		if err := errors.Join(codec.err, err, f.Close()); err != nil {
			return err
		}
		tree.saved = true
	}
	return nil
}

// refresh scans the tree, sends the outcome, and returns the paths that have changed.
func (t *servedTree) refresh(conn *wire, all, deferOpenFiles bool) (changed pathSet, ok bool) {
	err := t.scan(context.Background(), all, deferOpenFiles)
	conn.putOutcome(err)
	if err != nil {
		return nil, false
	}
	t.saved = t.saved && len(t.changed) == 0
	return t.takeChanged(), true
}

// serveList sends the entries of each bucket that differs from the host's.
func (t *servedTree) serveList(conn *wire, known buckets) {
	const deferOpenFiles = false
	if _, ok := t.refresh(conn, wholeTree, deferOpenFiles); !ok {
		return
	}
	now := hashBuckets(t.seen, len(known))
	for i := range now {
		conn.putFlag(now[i] != known[i])
	}
	for path, e := range t.seen {
		if i := now.indexOf(path); now[i] != known[i] {
			conn.putVersion(e.version)
			conn.putText(path)
		}
	}
	conn.putVersion(version{})
}

// serveChanges sends the entries that have changed since the last answer to opList or opChanges.
func (t *servedTree) serveChanges(conn *wire) {
	all := conn.readFlag()
	deferOpenFiles := conn.readFlag()
	changed, ok := t.refresh(conn, all, deferOpenFiles)
	if !ok {
		return
	}
	conn.putCount(len(changed))
	for path := range changed {
		conn.putVersion(t.seen[path].version)
		conn.putText(path)
	}
}

// serveFetch sends the content of the requested paths.
func (t *servedTree) serveFetch(conn *wire) {
	var paths []string
	for n := conn.readCount(maxEntries); n > 0 && conn.err == nil; n-- {
		paths = append(paths, conn.readPath())
	}
	for _, path := range paths {
		conn.putContent(t.side, path, t.seen[path].kind)
	}
}

// serveStore applies the host's changes, and then sends the outcome of each.
func (t *servedTree) serveStore(conn *wire) {
	to := writer{side: t.side, unchecked: conn.readFlag()}
	bytesLeft := int64(math.MaxInt64)
	t.saved = false
	var outcomes []error
	objectMissing := false
	for n := conn.readCount(2 * maxEntries); n > 0 && conn.err == nil; n-- {
		update := change{path: conn.readPath(), to: conn.readVersion()}
		pathRole := t.role(update.path)
		err := errChanged
		if conn.err != nil || objectMissing && pathRole.usesLockFile() {
			// The refs come last, and none may name an object that is missing.
			conn.skipNext(update, &bytesLeft)
		} else {
			_, err = conn.applyNext(to, update, &bytesLeft)
		}
		outcomes = append(outcomes, err)
		if err != nil && pathRole == roleObject && update.hasContent() {
			objectMissing = true
		}
	}
	for _, err := range outcomes {
		conn.putOutcome(err)
	}
}
