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
func (s *session) putRequest(op int, tree *treeState) {
	s.putCount(op)
	s.putText(tree.name())
	s.putScope(tree.host.scope)
}

// list scans both sides concurrently, and returns the paths that have changed on either.
func (s *session) list(ctx context.Context, tree *treeState) (pathSet, error) {
	if tree.Project {
		tree.host.ignores = tree.Ignores + "\n" + git.FindWorktree(tree.Source, s.gitReader()).Excludes()
	}
	if s.mode&Reset != 0 && !tree.sandboxListed {
		s.putRequest(opCreate, tree)
		if err := errors.Join(s.flush(), s.readOutcome()); err != nil {
			return nil, fmt.Errorf("in the sandbox: %w", err)
		}
	}
	readAnswer := s.askForListing(tree)
	// A tree without a Dir is one of the user's own directories, whose file system may raise no inotify events.
	scanAll := tree.Dir == "" && s.mode&Background == 0
	if err := errors.Join(s.flush(), tree.host.scan(ctx, scanAll, s.mode&Background != 0)); err != nil {
		return nil, err
	}
	changed := tree.host.takeChanged()
	// This is deferred so that it includes the sandbox's changes, which are added below.
	defer maps.Copy(tree.pending, changed)
	if readAnswer == nil {
		return changed, nil
	}
	if err := s.readOutcome(); err != nil {
		return nil, fmt.Errorf("in the sandbox: %w", err)
	}
	s.listedBytes = 0
	readAnswer(changed)
	tree.sandboxListed = s.err == nil
	return changed, s.err
}

// askForListing requests the sandbox's listing, or only its changes if the rest is known. It returns a function that reads
// the answer and adds to the changed paths, or nil if there is no need to ask.
func (s *session) askForListing(tree *treeState) (readAnswer func(changed pathSet)) {
	if !tree.Writable && (tree.sandboxListed || s.mode&Reset == 0) {
		return nil
	}
	// Version 1 of the protocol has no opChanges.
	changesSuffice := tree.sandboxListed && s.protocol > 1
	tree.sandboxListed = false
	if changesSuffice {
		s.putRequest(opChanges, tree)
		// The last sync scans everything, because a write through a hard link outside the tree raises no event.
		scanAll := s.mode&Send == 0 || s.mode&SaveListings != 0
		deferOpenFiles := s.mode&Background != 0
		s.putFlag(scanAll)
		s.putFlag(deferOpenFiles)
		return func(changed pathSet) { s.readChanges(tree, changed) }
	}
	known := hashBuckets(tree.sandbox, len(tree.sandbox)/bucketSize+1)
	s.putRequest(opList, tree)
	s.putCount(len(known))
	for _, sum := range known {
		s.putBytes(sum[:])
	}
	return func(changed pathSet) { s.readListing(tree, known, changed) }
}

// readListing reads the answer to opList: which buckets differ, and the entries of those.
func (s *session) readListing(tree *treeState, known buckets, changed pathSet) {
	differs := make([]bool, len(known))
	for i := range differs {
		differs[i] = s.readFlag()
	}
	for path := range tree.sandbox {
		if differs[known.indexOf(path)] {
			tree.setSandbox(path, version{})
			changed[path] = true
		}
	}
	for listed := s.readVersion(); listed.kind != kindAbsent && s.err == nil; listed = s.readVersion() {
		s.readEntry(tree, listed, changed)
	}
	for path := range tree.sandbox {
		s.checkParent(tree, path)
	}
}

// readChanges reads the answer to opChanges.
func (s *session) readChanges(tree *treeState, changed pathSet) {
	dirGone := false
	for n := s.readCount(2 * maxEntries); n > 0 && s.err == nil; n-- {
		listed := s.readVersion()
		was := s.readEntry(tree, listed, changed)
		dirGone = dirGone || was == kindDir && listed.kind != kindDir
	}
	for path := range changed {
		s.checkParent(tree, path)
	}
	if dirGone {
		for path := range tree.sandbox {
			s.checkParent(tree, path)
		}
	}
}

// readEntry reads the path that belongs to a listed version, and checks and records the entry. It returns the path's previous kind.
func (s *session) readEntry(tree *treeState, listed version, changed pathSet) (was kind) {
	path := s.readPath()
	switch pathRole := tree.host.role(path); {
	case listed.kind.masked(), pathRole == roleTransient && listed.kind != kindAbsent, pathRole == rolePackedRefs && listed.kind == kindFile:
		// An honest server never lists these, so the listing cannot be trusted.
		s.fail(errMalformed)
	case listed.kind == kindFile:
		listed = fileVersion(pathRole, listed)
	}
	s.listedBytes += len(path) + len(listed.sum)
	if s.listedBytes > 2*maxListing || tree.sandboxPathBytes > maxListing || len(tree.sandbox) > maxEntries {
		s.fail(errTooMany)
	}
	was = tree.sandbox[path].kind
	if s.err == nil && tree.sandbox[path].version != listed {
		tree.setSandbox(path, listed)
		changed[path] = true
	}
	return was
}

// checkParent fails the sync if the sandbox lists a path below something that is not a directory.
func (s *session) checkParent(tree *treeState, path string) {
	dir, _ := safefs.Split(path)
	if dir != "" && tree.sandbox[path].kind != kindAbsent && tree.sandbox[dir].kind != kindDir {
		s.fail(errMalformed)
	}
}
