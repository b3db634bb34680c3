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
	// maxSaved bounds the content of the files that have no name and are still open. Those beyond it are stale afterwards.
	maxSaved = 256 << 20
)

var errState = errors.New("the saved state of the files is damaged, or from another version")

// Save stops the guest's requests, and returns what [Server.Load] needs to carry on. The guest must be running.
// When it returns, nothing is under way on the stream. Unless it fails, the guest waits for [Server.Continue].
func (s *Server) Save(ctx context.Context) ([]byte, error) {
	// After the first answer no request comes. The second follows the replies to those that did.
	for range 2 {
		if err := s.ask(ctx, controlHold); err != nil {
			s.Continue()
			return nil, fmt.Errorf("bringing the machine's files to rest: %w", err)
		}
	}
	defer s.lock()()
	var m message
	m.text(stateFormat)
	m.u64(s.lastID, s.asked, flag(s.started), uint64(len(s.shares)))
	for _, sh := range s.shares {
		m.text(sh.target)
		m.u64(sh.root.id, sh.root.device, uint64(sh.root.kind))
	}
	m.u64(uint64(len(s.nodes) - len(s.shares) - 1))
	room := int64(maxSaved)
	for _, n := range s.nodes {
		if n.share != nil && !n.isShare() {
			m.u64(n.id, uint64(n.share.number), n.device, n.inode, n.born, uint64(n.kind), flag(n.empty), n.lookups)
			m.u64(uint64(n.told.size), uint64(n.told.modified), uint64(n.told.changed))
			s.saveNameless(&m, n, &room)
		}
	}
	m.u64(uint64(s.named + s.absent))
	for _, dir := range s.nodes {
		for text, n := range dir.children {
			m.text(text)
			if n == nil {
				m.u64(dir.id, 0)
			} else {
				m.u64(dir.id, n.id)
			}
		}
	}
	s.notices.save(&m)
	return m, nil
}

func flag(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func (ns *notices) save(m *message) {
	m.u64(uint64(len(ns.due)))
	for _, n := range ns.due {
		m.u64(n.id)
		m.text(n.name)
	}
}

// saveNameless appends the content of a file that nothing but this process has open.
func (s *Server) saveNameless(m *message, n *node, room *int64) {
	if n.file != nil && len(n.names) == 0 {
		if t, err := s.find(n); err == nil && t.size <= *room {
			content := make([]byte, t.size)
			if got, err := unix.Pread(t.fd, content, 0); err == nil {
				*room -= t.size
				m.u64(1, uint64(t.mode), uint64(got))
				*m = append(*m, content[:got]...)
				return
			}
		}
	}
	m.u64(0)
}

// Continue lets the guest go on after [Server.Save].
func (s *Server) Continue() {
	defer s.lock()()
	if s.held {
		s.held = false
		s.control(controlRelease)
	}
}

// Load carries on from a Save, between Share and Serve. The guards are those of the new plan,
// and the guest is told of what has changed meanwhile. After a failure the server is of no use.
func (s *Server) Load(state []byte) error {
	defer s.lock()()
	f := &fields{rest: state}
	if f.text() != stateFormat {
		return errState
	}
	s.table = newTable()
	s.lastID, s.asked, s.started = f.u64(), f.u64(), f.u64() != 0
	var shares []*share
	devices := map[*share]uint64{}
	err := each(f, func() error {
		target, id, device, kind := f.text(), f.u64(), f.u64(), uint32(f.u64())
		i := slices.IndexFunc(s.shares, func(sh *share) bool { return sh.target == target && sh.root.kind == kind })
		if i < 0 {
			return errors.New("the sandbox no longer shares all that it did")
		}
		sh := s.shares[i]
		s.shares = slices.Delete(s.shares, i, i+1)
		sh.number, sh.root.id, sh.root.told, devices[sh] = len(shares), id, stamp{}, device
		shares = append(shares, sh)
		s.notices.inode(sh.root)
		return s.restore(sh.root)
	})
	for _, sh := range s.shares { // the guest has not mounted these
		s.lastID++
		sh.number, sh.root.id, s.nodes[s.lastID] = len(shares), s.lastID, sh.root
		shares = append(shares, sh)
	}
	if s.shares = shares; err == nil {
		err = each(f, func() error { return s.loadNode(f, devices) })
	}
	if err == nil {
		err = each(f, func() error { return s.loadName(f) })
	}
	if err == nil {
		err = each(f, func() error { s.notices.add(notice{f.u64(), f.text()}); return nil })
	}
	if err != nil {
		return err
	}
	s.recheckAll()
	for _, n := range s.nodes {
		if runtime.GOOS == "linux" && n.kind == unix.S_IFDIR && !n.empty && n.watch == 0 { // the guest may have been told to trust it for long
			s.distrust(n)
		}
	}
	if s.started {
		s.control(controlRelease)
	}
	return nil
}

// distrust has the guest ask again about what is in a directory, without losing its mounts there.
func (s *Server) distrust(dir *node) {
	s.notices.inode(dir)
	for text, n := range dir.children {
		if n == nil {
			s.notices.entry(name{dir, text})
			s.unset(name{dir, text})
		} else {
			s.notices.inode(n)
		}
	}
}

// each reads a count, and that many records.
func each(f *fields, read func() error) error {
	for count := f.u64(); count > 0 && !f.short; count-- {
		if err := read(); err != nil {
			return err
		}
	}
	if f.short {
		return errState
	}
	return nil
}

func (s *Server) restore(n *node) error {
	if n.id == 0 || n.id > s.lastID || s.lastID > 1<<60 || s.nodes[n.id] != nil {
		return errState
	}
	s.nodes[n.id] = n
	return nil
}

func (s *Server) loadNode(f *fields, devices map[*share]uint64) error {
	id, number := f.u64(), f.u64()
	if number >= uint64(len(s.shares)) {
		return errState
	}
	n := &node{id: id, share: s.shares[number], identity: identity{f.u64(), f.u64(), f.u64()}, kind: uint32(f.u64()), empty: f.u64() != 0}
	n.lookups, n.told = f.u64(), stamp{int64(f.u64()), int64(f.u64()), int64(f.u64())}
	if n.device == devices[n.share] { // a device can have another number once the host has restarted
		n.device = n.share.root.device
	}
	if err := s.restore(n); err != nil || f.u64() == 0 {
		return err
	}
	mode, content := uint32(f.u64()), f.take(f.u64())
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
		s.enlist(n, &file{fd: fd, writable: true}, &s.removed)
	}
	return err
}

func (s *Server) loadName(f *fields) error {
	text, dir, n := f.text(), s.nodes[f.u64()], s.nodes[f.u64()]
	if checkName(text) != nil || dir == nil || dir.empty || dir.kind != unix.S_IFDIR || n != nil && (n.share != dir.share || n.isShare() || n.holds(dir)) {
		return errState
	}
	if s.set(name{dir, text}, n); n != nil && !n.empty {
		s.byIdentity[n.key()] = n
	}
	return nil
}
