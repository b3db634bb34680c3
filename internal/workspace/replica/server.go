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

// stampsSuffix makes the name of the file that has a tree's listing as of the last sandbox's end.
const stampsSuffix = ".stamps"

// A Server is the guest's end. It keeps each tree in a directory of its own, and decides nothing.
type Server struct {
	dir      *safefs.Dir
	owner    *safefs.Info
	listener *listener

	// mu is held for each request.
	mu    sync.Mutex
	trees map[string]*served
}

// served is a tree of a Server's.
type served struct {
	*side
	// remembered is set while the stored listing is current.
	remembered bool
}

// NewServer opens the directory of the copies, which then need not stay in sight. They get its owner.
// No command may run on a tree before its first sync.
func NewServer(dir string) (*Server, error) {
	top, err := safefs.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	owner, err := top.Stat(".")
	if err != nil {
		return nil, err
	}
	s := &Server{dir: top, listener: newListener(), trees: map[string]*served{}}
	if int(owner.UID) != os.Geteuid() {
		s.owner = &owner
	}
	return s, nil
}

// Close stops listening for changes.
func (s *Server) Close() { s.listener.close() }

// Serve answers requests until the stream ends.
func (s *Server) Serve(stream io.ReadWriter) error {
	w := newWire(stream, stream)
	w.putNumber(protocol)
	for w.flush() == nil {
		if w.atEnd() {
			return nil
		}
		switch op := w.count(lastOp); op {
		case opAwait:
			s.serveAwait(w)
		case opRemember:
			w.putOutcome(s.remember())
		default:
			w.fail(s.serveTree(w, op))
		}
	}
	return w.err
}

// serveAwait answers once a tree may have changed. It ends the stream if the host does, or says anything meanwhile.
func (s *Server) serveAwait(w *wire) {
	ended := make(chan struct{})
	go func() {
		w.atEnd()
		close(ended)
	}()
	for {
		select {
		case <-s.listener.heard:
			w.putFlag(true)
			if w.flush() != nil {
				s.listener.signal() // for the next host
				return
			}
		case <-ended:
			w.fail(io.EOF)
			return
		}
	}
}

func (s *Server) serveTree(w *wire, op int) error {
	name, within := w.path(), w.scope()
	var known buckets
	if op == opList {
		known = w.buckets()
	}
	if w.err != nil {
		return w.err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	tree, err := s.tree(name, within, op == opCreate || op == opStore || op == opList && known.empty())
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

// tree makes a copy only if it may be new. In place of one that is lost, an empty one would have the host remove every file.
func (s *Server) tree(name string, within scope, mayBeNew bool) (*served, error) {
	if s.trees[name] == nil {
		if mayBeNew {
			top := target{writer: writer{side: &side{owner: s.owner}, blind: true}, dir: s.dir, name: name}
			if err := top.mkdir(0); err != nil {
				return nil, err
			}
		}
		root, err := s.dir.Sub(name)
		if errors.Is(err, os.ErrNotExist) {
			return nil, errors.New("the copy is gone")
		} else if err != nil {
			return nil, err
		}
		tree := &served{side: newSide(root, s.listener), remembered: true}
		tree.owner, tree.untouched = s.owner, true
		// A scan believes an entry of these only if the file still has its stamp.
		if stamps, err := s.dir.OpenFile(name+stampsSuffix, os.O_RDONLY); err == nil {
			_, _ = readPairs(stamps, func(path string, p pair) { tree.seen[path] = entry{p.near, p.stamp} })
			stamps.Close()
		}
		s.trees[name] = tree
	}
	s.trees[name].scope = within
	return s.trees[name], nil
}

// remember stores each listing, so that the next sandbox on these copies need not read every file.
func (s *Server) remember() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, tree := range s.trees {
		if tree.remembered {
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
		tree.remembered = true
	}
	return nil
}

// refresh scans the tree, says how that went, and returns the paths that have changed.
func (t *served) refresh(w *wire, all, patient bool) (changed pathSet, ok bool) {
	err := t.scan(context.Background(), all, patient)
	w.putOutcome(err)
	if err != nil {
		return nil, false
	}
	t.remembered = t.remembered && len(t.changed) == 0
	return t.takeChanged(), true
}

// serveList sends the entries of each bucket that the host does not know as it is.
func (t *served) serveList(w *wire, known buckets) {
	if _, ok := t.refresh(w, true, false); !ok {
		return
	}
	now := sumUp(t.seen, len(known))
	for i := range now {
		w.putFlag(now[i] != known[i])
	}
	for path, e := range t.seen {
		if i := now.of(path); now[i] != known[i] {
			w.putVersion(e.version)
			w.putText(path)
		}
	}
	w.putVersion(version{})
}

// serveChanges sends the entries that have changed since the last listing, whole or of changes.
func (t *served) serveChanges(w *wire) {
	changed, ok := t.refresh(w, w.flag(), w.flag())
	if !ok {
		return
	}
	w.putCount(len(changed))
	for path := range changed {
		w.putVersion(t.seen[path].version)
		w.putText(path)
	}
}

func (t *served) serveFetch(w *wire) {
	var paths []string
	for n := w.count(maxEntries); n > 0 && w.err == nil; n-- {
		paths = append(paths, w.path())
	}
	for _, path := range paths {
		w.putContent(t.side, path, t.seen[path].kind)
	}
}

func (t *served) serveStore(w *wire) {
	to, room := writer{side: t.side, blind: w.flag()}, int64(math.MaxInt64)
	t.remembered = false
	var outcomes []error
	lacking := false
	for n := w.count(2 * maxEntries); n > 0 && w.err == nil; n-- {
		c := change{path: w.path(), to: w.version()}
		r, err := t.role(c.path), errMoved
		if w.err != nil || lacking && r.locked() {
			// The refs come last. None may name an object that is not there.
			w.skip(c, &room)
		} else {
			_, err = w.take(to, c, &room)
		}
		outcomes, lacking = append(outcomes, err), lacking || err != nil && r == object && c.hasContent()
	}
	for _, err := range outcomes {
		w.putOutcome(err)
	}
}
