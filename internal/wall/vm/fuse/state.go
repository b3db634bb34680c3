package fuse

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	stateFormat = "paddock files 1"
	// maxSaved limits the total size of the unlinked but open files that are saved. Files beyond the limit give ESTALE
	// after a restore.
	maxSaved = 256 << 20
)

var errState = errors.New("the saved state of the files is damaged, or from another version")

// Save pauses the guest's requests, and returns the state that [Server.Load] needs. The guest must be running. When
// Save returns, no message is in flight on the stream. After a success, the guest's requests wait until
// [Server.Continue] is called.
//
// The state is part of a snapshot, so its format is stored on disk.
func (s *Server) Save(ctx context.Context) ([]byte, error) {
	// Two round trips are needed. After the first, no new request comes. The second comes after the replies to the
	// requests that were in flight.
	for range 2 {
		if err := s.controlRoundTrip(ctx, controlPause); err != nil {
			s.Continue()
			return nil, fmt.Errorf("pausing the machine's access to the host's files: %w", err)
		}
	}
	defer s.lock()()
	var state message
	state.cstring(stateFormat)
	state.u64(s.lastID, s.lastControlID, boolToUint(s.started), uint64(len(s.shares)))
	for _, sh := range s.shares {
		state.cstring(sh.target)
		state.u64(sh.root.id, sh.root.device, uint64(sh.root.kind))
	}
	state.u64(uint64(len(s.nodes) - len(s.shares) - 1))
	room := int64(maxSaved)
	for _, n := range s.nodes {
		if n.share != nil && !n.isShareRoot() {
			state.u64(n.id, uint64(n.share.number), n.device, n.inode, n.born, uint64(n.kind), boolToUint(n.placeholder), n.lookups)
			state.u64(uint64(n.guestStamp.size), uint64(n.guestStamp.modified), uint64(n.guestStamp.changed))
			s.saveUnlinked(&state, n, &room)
		}
	}
	state.u64(uint64(s.named + s.absent))
	for _, dir := range s.nodes {
		for name, n := range dir.children {
			state.cstring(name)
			if n == nil {
				state.u64(dir.id, 0)
			} else {
				state.u64(dir.id, n.id)
			}
		}
	}
	s.invalidations.save(&state)
	return state, nil
}

func boolToUint(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func (q *invalidations) save(state *message) {
	state.u64(uint64(len(q.pending)))
	for _, item := range q.pending {
		state.u64(item.id)
		state.cstring(item.name)
	}
}

// saveUnlinked appends the content of a file that has no name any more, and would be lost when this process closes it.
// For any other node it appends a zero. It subtracts the content's size from room.
func (s *Server) saveUnlinked(state *message, n *node, room *int64) {
	if n.file != nil && len(n.names) == 0 {
		if loc, err := s.locate(n); err == nil && loc.size <= *room {
			content := make([]byte, loc.size)
			if got, err := unix.Pread(loc.fd, content, 0); err == nil {
				*room -= loc.size
				state.u64(1, uint64(loc.mode), uint64(got))
				*state = append(*state, content[:got]...)
				return
			}
		}
	}
	state.u64(0)
}

// Continue resumes the guest's requests after [Server.Save].
func (s *Server) Continue() {
	defer s.lock()()
	if s.paused {
		s.paused = false
		s.queueControl(controlResume)
	}
}

// Load restores the state from Save. Call it after Share and before Serve. The guards are those of the new mounts, and
// the guest is told about everything that changed in between. After an error, the server cannot be used.
func (s *Server) Load(state []byte) error {
	defer s.lock()()
	saved := &decoder{rest: state}
	if saved.cstring() != stateFormat {
		return errState
	}
	s.nodeTable = newNodeTable()
	s.lastID, s.lastControlID, s.started = saved.u64(), saved.u64(), saved.u64() != 0
	var shares []*share
	devices := map[*share]uint64{}
	err := readRecords(saved, func() error {
		target, id, device, kind := saved.cstring(), saved.u64(), saved.u64(), uint32(saved.u64())
		i := slices.IndexFunc(s.shares, func(sh *share) bool { return sh.target == target && sh.root.kind == kind })
		if i < 0 {
			return errors.New("the sandbox no longer shares all that it did")
		}
		sh := s.shares[i]
		s.shares = slices.Delete(s.shares, i, i+1)
		sh.number = len(shares)
		sh.root.id = id
		sh.root.guestStamp = stamp{}
		devices[sh] = device
		shares = append(shares, sh)
		s.invalidations.inode(sh.root)
		return s.restoreNode(sh.root)
	})
	// The remaining shares are new, so the guest has not mounted them.
	for _, sh := range s.shares {
		s.lastID++
		sh.number = len(shares)
		sh.root.id = s.lastID
		s.nodes[s.lastID] = sh.root
		shares = append(shares, sh)
	}
	s.shares = shares
	if err == nil {
		err = readRecords(saved, func() error { return s.loadNode(saved, devices) })
	}
	if err == nil {
		err = readRecords(saved, func() error { return s.loadName(saved) })
	}
	if err == nil {
		err = readRecords(saved, func() error { s.invalidations.add(invalidation{saved.u64(), saved.cstring()}); return nil })
	}
	if err != nil {
		return err
	}
	s.recheckAll()
	for _, n := range s.nodes {
		// The directory is not watched now, but the guest may have cached it with the long TTL of a watched one.
		if runtime.GOOS == "linux" && n.kind == unix.S_IFDIR && !n.placeholder && n.watch == 0 {
			s.invalidateDir(n)
		}
	}
	if s.started {
		s.queueControl(controlResume)
	}
	return nil
}

// invalidateDir makes the guest ask again about a directory's contents, without losing its mounts there.
func (s *Server) invalidateDir(dir *node) {
	s.invalidations.inode(dir)
	for name, n := range dir.children {
		if n == nil {
			s.invalidations.entry(dirEntry{dir, name})
			s.unsetEntry(dirEntry{dir, name})
		} else {
			s.invalidations.inode(n)
		}
	}
}

// readRecords reads a count, and then calls read that many times.
func readRecords(saved *decoder, read func() error) error {
	for count := saved.u64(); count > 0 && !saved.short; count-- {
		if err := read(); err != nil {
			return err
		}
	}
	if saved.short {
		return errState
	}
	return nil
}

// restoreNode adds a loaded node to the table, after checking its id.
func (s *Server) restoreNode(n *node) error {
	if n.id == 0 || n.id > s.lastID || s.lastID > 1<<60 || s.nodes[n.id] != nil {
		return errState
	}
	s.nodes[n.id] = n
	return nil
}

// loadNode reads one node. devices maps each share to the device number that it had when it was saved.
func (s *Server) loadNode(saved *decoder, devices map[*share]uint64) error {
	id, number := saved.u64(), saved.u64()
	if number >= uint64(len(s.shares)) {
		return errState
	}
	n := &node{id: id, share: s.shares[number], identity: identity{saved.u64(), saved.u64(), saved.u64()}, kind: uint32(saved.u64()), placeholder: saved.u64() != 0}
	n.lookups, n.guestStamp = saved.u64(), stamp{int64(saved.u64()), int64(saved.u64()), int64(saved.u64())}
	// A device can have a different number after the host has restarted.
	if n.device == devices[n.share] {
		n.device = n.share.root.device
	}
	if err := s.restoreNode(n); err != nil {
		return err
	}
	if hasContent := saved.u64() != 0; !hasContent {
		return nil
	}
	return s.loadUnlinked(n, saved)
}

// loadUnlinked reads the content that saveUnlinked wrote, and puts it in an unlinked temporary file for the node.
func (s *Server) loadUnlinked(n *node, saved *decoder) error {
	mode, content := uint32(saved.u64()), saved.next(saved.u64())
	spare, err := os.CreateTemp("", "paddock-")
	if err != nil {
		return err
	}
	defer spare.Close()
	if err := errors.Join(os.Remove(spare.Name()), spare.Chmod(os.FileMode(mode&0o777))); err != nil {
		return err
	}
	if _, err := spare.Write(content); err != nil {
		return err
	}
	fd, err := unix.FcntlInt(spare.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		s.pushFile(n, &cachedFile{fd: fd, writable: true}, &s.unlinkedFiles)
	}
	return err
}

// loadName reads one directory entry.
func (s *Server) loadName(saved *decoder) error {
	name, dir, n := saved.cstring(), s.nodes[saved.u64()], s.nodes[saved.u64()]
	if checkName(name) != nil || dir == nil || dir.placeholder || dir.kind != unix.S_IFDIR {
		return errState
	}
	if n != nil && (n.share != dir.share || n.isShareRoot() || n.isAncestorOf(dir)) {
		return errState
	}
	s.setEntry(dirEntry{dir, name}, n)
	if n != nil && !n.placeholder {
		s.byIdentity[n.key()] = n
	}
	return nil
}
