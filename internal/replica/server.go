package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/nofollow"
)

// A Server is the guest's end. It keeps each tree in a directory of its own, and decides nothing.
type Server struct {
	dir   *os.File
	owner *unix.Stat_t

	mu    sync.Mutex
	trees map[string]*side
}

// NewServer opens the directory of the copies, which then need not stay in sight. They get its owner.
// No command may run on a tree before its first sync.
func NewServer(dir string) (*Server, error) {
	f, err := openIn(unix.AT_FDCWD, dir, nofollow.Directory)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", dir, err)
	}
	s := &Server{dir: f, owner: new(unix.Stat_t), trees: map[string]*side{}}
	err = unix.Fstat(int(f.Fd()), s.owner)
	if int(s.owner.Uid) == os.Geteuid() {
		s.owner = nil
	}
	return s, err
}

// Serve answers one sync, until the stream ends.
func (s *Server) Serve(stream io.ReadWriter) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := newWire(stream, stream)
	if w.putNumber(protocol); w.flush() != nil {
		return w.err
	}
	for {
		op := w.count(opStore)
		if errors.Is(w.err, io.EOF) {
			return nil
		}
		name, within := w.path(), w.scope()
		if w.err != nil {
			return w.err
		}
		var known buckets
		if op == opList {
			known = w.buckets()
		}
		switch tree, err := s.tree(name, within, known.empty()); {
		case err != nil && op == opList:
			w.putOutcome(err)
		case err != nil:
			return err
		case op == opList:
			serveList(w, tree, known)
		case op == opFetch:
			serveFetch(w, tree)
		default:
			serveStore(w, tree)
		}
		if err := w.flush(); err != nil {
			return err
		}
	}
}

// tree makes a copy only if it may be new. In place of one that is lost, an empty one would have the host remove every file.
func (s *Server) tree(name string, within scope, mayBeNew bool) (*side, error) {
	if s.trees[name] == nil {
		top := place{writer: writer{side: &side{owner: s.owner}, blind: true}, dir: int(s.dir.Fd()), name: name}
		if mayBeNew {
			if err := top.mkdir(); err != nil {
				return nil, err
			}
		}
		root, err := openIn(top.dir, name, nofollow.Directory)
		if errors.Is(err, unix.ENOENT) {
			return nil, errors.New("the copy is gone")
		} else if err != nil {
			return nil, err
		}
		s.trees[name] = &side{root: root, owner: s.owner, seen: listing{}, untouched: true}
	}
	s.trees[name].scope = within
	return s.trees[name], nil
}

func serveList(w *wire, tree *side, known buckets) {
	err := tree.scan(context.Background(), tree.seen)
	tree.untouched = false
	if w.putOutcome(err); err != nil {
		return
	}
	now := sumUp(tree.seen, len(known))
	for i := range now {
		w.putFlag(now[i] != known[i])
	}
	for path, e := range tree.seen {
		if i := now.of(path); now[i] != known[i] {
			w.putVersion(e.version)
			w.putText(path)
		}
	}
	w.putVersion(version{})
}

func serveFetch(w *wire, tree *side) {
	var paths []string
	for n := w.count(maxEntries); n > 0 && w.err == nil; n-- {
		paths = append(paths, w.path())
	}
	chunk := make([]byte, maxChunk)
	for _, path := range paths {
		w.putContent(tree, path, tree.seen[path].kind, chunk)
	}
}

func serveStore(w *wire, tree *side) {
	to, room := writer{side: tree, blind: w.flag()}, int64(math.MaxInt64)
	var outcomes []error
	for n := w.count(2 * maxEntries); n > 0 && w.err == nil; n-- {
		if c := (change{path: w.path(), to: w.version()}); w.err == nil {
			_, err := w.take(to, c, &room)
			outcomes = append(outcomes, err)
		}
	}
	for _, err := range outcomes {
		w.putOutcome(err)
	}
}
