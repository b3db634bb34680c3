package replica

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// putRequest starts a request about one tree.
func (s *session) putRequest(op int, t *treeState) {
	s.putCount(op)
	s.putText(t.name())
	s.putScope(t.host.scope)
}

// list scans both sides concurrently, and returns the paths that have changed on either.
func (s *session) list(ctx context.Context, t *treeState) (pathSet, error) {
	if t.Project {
		t.host.ignores = t.Ignores + "\n" + git.FindWorktree(t.Source, s.gitReader()).Excludes()
	}
	if s.mode&Reset != 0 && !t.sandboxListed {
		s.putRequest(opCreate, t)
		if err := errors.Join(s.flush(), s.readOutcome()); err != nil {
			return nil, fmt.Errorf("in the sandbox: %w", err)
		}
	}
	readAnswer := s.askForListing(t)
	// A tree without a Dir is one of the user's own directories, whose file system may raise no inotify events.
	scanAll := t.Dir == "" && s.mode&Background == 0
	if err := errors.Join(s.flush(), t.host.scan(ctx, scanAll, s.mode&Background != 0)); err != nil {
		return nil, err
	}
	changed := t.host.takeChanged()
	// This is deferred so that it includes the sandbox's changes, which are added below.
	defer maps.Copy(t.pending, changed)
	if readAnswer == nil {
		return changed, nil
	}
	if err := s.readOutcome(); err != nil {
		return nil, fmt.Errorf("in the sandbox: %w", err)
	}
	s.listedBytes = 0
	readAnswer(changed)
	t.sandboxListed = s.err == nil
	return changed, s.err
}

// askForListing requests the sandbox's listing, or only its changes if the rest is known. It returns a function that reads
// the answer and adds to the changed paths, or nil if there is no need to ask.
func (s *session) askForListing(t *treeState) (readAnswer func(changed pathSet)) {
	if !t.Writable && (t.sandboxListed || s.mode&Reset == 0) {
		return nil
	}
	// Version 1 of the protocol has no opChanges.
	changesSuffice := t.sandboxListed && s.protocol > 1
	t.sandboxListed = false
	if changesSuffice {
		s.putRequest(opChanges, t)
		// The last sync scans everything, because a write through a hard link outside the tree raises no event.
		scanAll := s.mode&Send == 0 || s.mode&SaveListings != 0
		deferOpenFiles := s.mode&Background != 0
		s.putFlag(scanAll)
		s.putFlag(deferOpenFiles)
		return func(changed pathSet) { s.readChanges(t, changed) }
	}
	known := hashBuckets(t.sandbox, len(t.sandbox)/bucketSize+1)
	s.putRequest(opList, t)
	s.putCount(len(known))
	for _, sum := range known {
		s.putBytes(sum[:])
	}
	return func(changed pathSet) { s.readListing(t, known, changed) }
}

// readListing reads the answer to opList: which buckets differ, and the entries of those.
func (s *session) readListing(t *treeState, known buckets, changed pathSet) {
	differs := make([]bool, len(known))
	for i := range differs {
		differs[i] = s.readFlag()
	}
	for path := range t.sandbox {
		if differs[known.indexOf(path)] {
			t.setSandbox(path, version{})
			changed[path] = true
		}
	}
	for v := s.readVersion(); v.kind != kindAbsent && s.err == nil; v = s.readVersion() {
		s.readEntry(t, v, changed)
	}
	for path := range t.sandbox {
		s.checkParent(t, path)
	}
}

// readChanges reads the answer to opChanges.
func (s *session) readChanges(t *treeState, changed pathSet) {
	dirGone := false
	for n := s.readCount(2 * maxEntries); n > 0 && s.err == nil; n-- {
		v := s.readVersion()
		was := s.readEntry(t, v, changed)
		dirGone = dirGone || was == kindDir && v.kind != kindDir
	}
	for path := range changed {
		s.checkParent(t, path)
	}
	if dirGone {
		for path := range t.sandbox {
			s.checkParent(t, path)
		}
	}
}

// readEntry reads the path at which the sandbox has v, and checks and records the entry. It returns the path's previous kind.
func (s *session) readEntry(t *treeState, v version, changed pathSet) (was kind) {
	path := s.readPath()
	switch r := t.host.role(path); {
	case v.kind.masked(), r == roleTransient && v.kind != kindAbsent, r == rolePackedRefs && v.kind == kindFile:
		// An honest server never lists these, so the listing cannot be trusted.
		s.fail(errMalformed)
	case v.kind == kindFile:
		v = fileVersion(r, v)
	}
	s.listedBytes += len(path) + len(v.sum)
	if s.listedBytes > 2*maxListing || t.sandboxPathBytes > maxListing || len(t.sandbox) > maxEntries {
		s.fail(errTooMany)
	}
	was = t.sandbox[path].kind
	if s.err == nil && t.sandbox[path].version != v {
		t.setSandbox(path, v)
		changed[path] = true
	}
	return was
}

// checkParent fails the sync if the sandbox lists a path below something that is not a directory.
func (s *session) checkParent(t *treeState, path string) {
	dir, _ := safefs.Split(path)
	if dir != "" && t.sandbox[path].kind != kindAbsent && t.sandbox[dir].kind != kindDir {
		s.fail(errMalformed)
	}
}
