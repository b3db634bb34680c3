package replica

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

func (s *session) request(op int, t *tree) {
	s.putCount(op)
	s.putText(t.name())
	s.putScope(t.near.scope)
}

// list has both sides scanned at once, and returns the paths that have changed on either.
func (s *session) list(ctx context.Context, t *tree) (pathSet, error) {
	if t.Project {
		t.near.ignores = t.Ignores + "\n" + git.FindWorktree(t.Source, s.gitReader()).Excludes()
	}
	if s.way&Anew != 0 && !t.farListed {
		s.request(opCreate, t)
		if err := errors.Join(s.flush(), s.outcome()); err != nil {
			return nil, fmt.Errorf("in the sandbox: %w", err)
		}
	}
	read := s.askForListing(t)
	// The user's own directories may be on a file system that tells inotify nothing.
	all := t.Dir == "" && s.way&Meanwhile == 0
	if err := errors.Join(s.flush(), t.near.scan(ctx, all, s.way&Meanwhile != 0)); err != nil {
		return nil, err
	}
	changed := t.near.takeChanged()
	defer maps.Copy(t.pending, changed)
	if read == nil {
		return changed, nil
	}
	if err := s.outcome(); err != nil {
		return nil, fmt.Errorf("in the sandbox: %w", err)
	}
	s.listed = 0
	read(changed)
	t.farListed = s.err == nil
	return changed, s.err
}

// askForListing returns what reads the answer and adds to the changed paths, or nil if there is no need to ask.
func (s *session) askForListing(t *tree) (read func(changed pathSet)) {
	if !t.Writable && (t.farListed || s.way&Anew == 0) {
		return nil
	}
	listed := t.farListed && s.protocol > 1
	t.farListed = false
	if listed {
		s.request(opChanges, t)
		// Before the copies are left, all is scanned: no event tells of a write through a hard link that lies elsewhere.
		s.putFlag(s.way&Send == 0 || s.way&Remember != 0)
		s.putFlag(s.way&Meanwhile != 0)
		return func(changed pathSet) { s.readChanges(t, changed) }
	}
	known := sumUp(t.far, len(t.far)/bucketSize+1)
	s.request(opList, t)
	s.putCount(len(known))
	for _, sum := range known {
		s.putBytes(sum[:])
	}
	return func(changed pathSet) { s.readListing(t, known, changed) }
}

// readListing reads the entries of the buckets that differ.
func (s *session) readListing(t *tree, known buckets, changed pathSet) {
	differs := make([]bool, len(known))
	for i := range differs {
		differs[i] = s.flag()
	}
	for path := range t.far {
		if differs[known.of(path)] {
			t.setFar(path, version{})
			changed[path] = true
		}
	}
	for v := s.version(); v.kind != absent && s.err == nil; v = s.version() {
		s.readEntry(t, v, changed)
	}
	for path := range t.far {
		s.checkParent(t, path)
	}
}

func (s *session) readChanges(t *tree, changed pathSet) {
	dirGone := false
	for n := s.count(2 * maxEntries); n > 0 && s.err == nil; n-- {
		v := s.version()
		was := s.readEntry(t, v, changed)
		dirGone = dirGone || was == directory && v.kind != directory
	}
	for path := range changed {
		s.checkParent(t, path)
	}
	if dirGone {
		for path := range t.far {
			s.checkParent(t, path)
		}
	}
}

// readEntry reads the path at which the sandbox has v, and returns what kind of thing it had there before.
func (s *session) readEntry(t *tree, v version, changed pathSet) (was kind) {
	path := s.path()
	switch r := t.near.role(path); {
	case v.kind.masked(), r == passing && v.kind != absent, r == packedRefs && v.kind == file:
		s.fail(errGarbled)
	case v.kind == file:
		v = fileVersion(r, v)
	}
	s.listed += len(path) + len(v.sum)
	if s.listed > 2*maxListing || t.farSize > maxListing || len(t.far) > maxEntries {
		s.fail(errTooMany)
	}
	was = t.far[path].kind
	if s.err == nil && t.far[path].version != v {
		t.setFar(path, v)
		changed[path] = true
	}
	return was
}

// checkParent fails a listing that has something below what is no directory.
func (s *session) checkParent(t *tree, path string) {
	dir, _ := safefs.Split(path)
	if dir != "" && t.far[path].kind != absent && t.far[dir].kind != directory {
		s.fail(errGarbled)
	}
}
