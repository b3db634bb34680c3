package fuse

import (
	"encoding/binary"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// These are the size of a struct fuse_attr, and the offsets of some of its fields.
const (
	attributesSize                     = 88
	sizeAt, mtimeAt, mtimeNanosecondAt = 8, 32, 52
	modeAt                             = 60
)

// maxRemembered limits how many files and names the relay remembers.
const maxRemembered = 1 << 15

// shortcuts answers, inside the guest, four of the six requests that it takes to unpack a file. It knows only about
// files that the guest has just created, and forgets everything at any error or invalidation. The guards do not depend
// on it.
//
// A name that the guest has not created in a new directory is known to be missing. Changes to a new file's times,
// owner and mode are answered at once, and sent to the host with the next request or after a short delay. Creating and
// writing a file always wait for the host, so that a program finds out when the disk is full.
type shortcuts struct {
	// pendingCreates maps the id of each unanswered request that creates a file or a directory to its operation.
	pendingCreates map[uint64]uint32
	// files and dirs hold what is known about the newly created files and directories, by node id.
	files      map[uint64]*[attributesSize]byte
	dirs       map[uint64]newDir
	remembered int
	answer     message
}

// A newDir is a directory that the guest has just created.
type newDir struct {
	// names holds the names that the guest has created in it. They are in lower case, because some hosts ignore case.
	names map[string]bool
	until time.Time
}

// A forwarding says when a request is sent on to the host.
type forwarding int

const (
	forwardNow forwarding = iota
	forwardSoon
	forwardNever
)

func newShortcuts() shortcuts {
	return shortcuts{pendingCreates: map[uint64]uint32{}, files: map[uint64]*[attributesSize]byte{}, dirs: map[uint64]newDir{}}
}

func (s *shortcuts) clear() {
	if s.remembered > 0 {
		*s = newShortcuts()
	}
}

// handleRequest returns the reply to a request, if the relay can answer it, and says when to forward the request. It
// may modify the request.
func (s *shortcuts) handleRequest(request []byte) (reply []byte, forward forwarding) {
	args := decoder{rest: request[4:]}
	op, unique, id := args.u32(), args.u64(), args.u64()
	args.next(16) // Skip the caller's ids.
	s.answer = s.answer[:0]
	s.answer.begin(unique)
	switch op {
	case opForget, opBatchForget:
		return nil, forwardSoon
	case opRelease:
		s.answer.end(0, 0)
		return s.answer, forwardNever
	case opIoctl:
		// This is usually isatty(3), which some languages call for every file.
		s.answer.end(0, -int32(unix.ENOTTY))
		return s.answer, forwardNever
	case opLookup:
		if dir, ok := s.dirs[id]; ok && dir.isKnownMissing(args.cstring()) {
			s.answer.end(0, -int32(unix.ENOENT))
			return s.answer, forwardNever
		}
	case opSetattr:
		if s.setattr(s.files[id], args) {
			clear(request[8:16]) // A request id of 0 tells the host not to reply.
			return s.answer, forwardSoon
		}
		delete(s.files, id)
	case opWrite:
		if attributes := s.files[id]; attributes != nil {
			args.next(8)
			offset, size := args.u64(), uint64(args.u32())
			oldSize := binary.LittleEndian.Uint64(attributes[sizeAt:])
			binary.LittleEndian.PutUint64(attributes[sizeAt:], max(oldSize, offset+size))
		}
	case opCreate:
		args.next(8)
		fallthrough
	case opMkdir:
		args.next(8)
		s.pendingCreates[unique] = op
		fallthrough
	case opSymlink:
		s.rememberName(id, args.cstring())
	case opLink, opRename, opRename2, opUnlink, opMknod, opFallocate:
		clear(s.files)
		delete(s.dirs, id)
		delete(s.dirs, args.u64()) // For a rename, this field is the destination directory.
	}
	return nil, forwardNow
}

// rememberName records that the guest is creating a name in the directory id.
func (s *shortcuts) rememberName(id uint64, name string) {
	if dir, ok := s.dirs[id]; ok && isPlain(name) {
		dir.names[strings.ToLower(name)] = true
	} else {
		delete(s.dirs, id)
	}
	s.remembered++
	if s.remembered > maxRemembered {
		s.clear()
	}
}

// isKnownMissing reports whether the name is certain not to exist in the directory.
func (d newDir) isKnownMissing(name string) bool {
	return isPlain(name) && len(name) <= maxName && !d.names[strings.ToLower(name)] && time.Now().Before(d.until)
}

// setattr answers a FUSE_SETATTR for a new file in s.answer, and reports whether it could.
func (s *shortcuts) setattr(attributes *[attributesSize]byte, args decoder) bool {
	// Of the struct fuse_setattr_in, only the mask of fields, the mtime and the mode are needed.
	which := args.u32()
	args.next(36)
	seconds := args.next(8)
	args.next(12)
	nanoseconds := args.next(4)
	args.next(4)
	mode := args.u32()
	needsHost := which&(setSize|setMtime<<nowShift) != 0
	// The host may run a file as soon as the guest has made it executable, so that change must not be delayed.
	executableOrSpecial := which&setMode != 0 && mode&0o7111 != 0
	if attributes == nil || needsHost || executableOrSpecial {
		return false
	}
	if which&setMode != 0 {
		binary.LittleEndian.PutUint32(attributes[modeAt:], unix.S_IFREG|mode&0o777)
	}
	if which&setMtime != 0 {
		copy(attributes[mtimeAt:], seconds)
		copy(attributes[mtimeNanosecondAt:], nanoseconds)
	}
	s.answer.zeros(16) // The attributes get a TTL of zero, so that stat(2) asks the host.
	s.answer = append(s.answer, attributes[:]...)
	s.answer.end(0, 0)
	return true
}

// observeReply learns about new files and directories from a message of the host.
func (s *shortcuts) observeReply(reply []byte) {
	fields := decoder{rest: reply[4:]}
	code, unique := fields.u32(), fields.u64()
	op := s.pendingCreates[unique]
	delete(s.pendingCreates, unique)
	if code != 0 {
		s.clear()
		return
	}
	// The reply is a struct fuse_entry_out, of which the node's id, the TTL of its attributes and the attributes are used.
	id := fields.u64()
	fields.next(16)
	ttl := time.Duration(fields.u64()) * time.Second
	fields.next(8)
	switch op {
	case opMkdir:
		s.dirs[id] = newDir{map[string]bool{}, time.Now().Add(ttl)}
	case opCreate:
		s.files[id] = new([attributesSize]byte(fields.next(attributesSize)))
	}
}
