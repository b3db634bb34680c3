package fuse

import (
	"encoding/binary"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Where things are in the attributes of a file.
const (
	attributesSize                     = 88
	sizeAt, mtimeAt, mtimeNanosecondAt = 8, 32, 52
	modeAt                             = 60
)

// maxRemembered bounds the files and names that the relay knows of.
const maxRemembered = 1 << 15

// shortcuts answers, in the guest, four of the six requests that unpacking a file takes. It knows only
// what the guest has just made, and forgets all at any error or notice. The guards do not rest on it.
//
// That a name is missing from a new directory needs no question. The times, owner and mode of a new file follow
// with the next request, or in a moment. Making a file and writing it always wait for the host, so a program learns of a full disk.
type shortcuts struct {
	// making has the operation of each request that is to make a file or a directory.
	making     map[uint64]uint32
	files      map[uint64]*[attributesSize]byte
	dirs       map[uint64]newDir
	remembered int
	answer     message
}

type newDir struct {
	names map[string]bool // in lower case, which some hosts ignore
	until time.Time
}

// When a request is passed to the host.
type when int

const (
	now when = iota
	soon
	never
)

func newShortcuts() shortcuts {
	return shortcuts{making: map[uint64]uint32{}, files: map[uint64]*[attributesSize]byte{}, dirs: map[uint64]newDir{}}
}

func (s *shortcuts) clear() {
	if s.remembered > 0 {
		*s = newShortcuts()
	}
}

// request returns the reply, if it is known here. It may change the request.
func (s *shortcuts) request(request []byte) (reply []byte, pass when) {
	f := fields{rest: request[4:]}
	op, unique, id := f.u32(), f.u64(), f.u64()
	f.take(16)
	s.answer = s.answer[:0]
	s.answer.begin(unique)
	switch op {
	case opForget, opBatchForget:
		return nil, soon
	case opRelease:
		s.answer.end(0, 0)
		return s.answer, never
	case opIoctl: // isatty(3), which some languages call for every file
		s.answer.end(0, -int32(unix.ENOTTY))
		return s.answer, never
	case opLookup:
		if dir, ok := s.dirs[id]; ok && dir.lacks(f.text()) {
			s.answer.end(0, -int32(unix.ENOENT))
			return s.answer, never
		}
	case opSetattr:
		if s.setattr(s.files[id], f) {
			clear(request[8:16]) // asks for no reply
			return s.answer, soon
		}
		delete(s.files, id)
	case opWrite:
		if attributes := s.files[id]; attributes != nil {
			f.take(8)
			binary.LittleEndian.PutUint64(attributes[sizeAt:], max(binary.LittleEndian.Uint64(attributes[sizeAt:]), f.u64()+uint64(f.u32())))
		}
	case opCreate:
		f.take(8)
		fallthrough
	case opMkdir:
		f.take(8)
		s.making[unique] = op
		fallthrough
	case opSymlink:
		s.note(id, f.text())
	case opLink, opRename, opRename2, opUnlink, opMknod, opFallocate:
		clear(s.files)
		delete(s.dirs, id)
		delete(s.dirs, f.u64()) // where a rename goes
	}
	return nil, now
}

func (s *shortcuts) note(id uint64, name string) {
	if dir, ok := s.dirs[id]; ok && isPlain(name) {
		dir.names[strings.ToLower(name)] = true
	} else {
		delete(s.dirs, id)
	}
	if s.remembered++; s.remembered > maxRemembered {
		s.clear()
	}
}

func (d newDir) lacks(name string) bool {
	return isPlain(name) && len(name) <= maxName && !d.names[strings.ToLower(name)] && time.Now().Before(d.until)
}

func (s *shortcuts) setattr(attributes *[attributesSize]byte, f fields) bool {
	which := f.u32()
	f.take(36)
	seconds := f.take(8)
	f.take(12)
	nanoseconds := f.take(4)
	f.take(4)
	mode := f.u32()
	// The host may run a program the moment that the guest has made it one.
	if attributes == nil || which&(setSize|setMtime<<nowShift) != 0 || which&setMode != 0 && mode&0o7111 != 0 {
		return false
	}
	if which&setMode != 0 {
		binary.LittleEndian.PutUint32(attributes[modeAt:], unix.S_IFREG|mode&0o777)
	}
	if which&setMtime != 0 {
		copy(attributes[mtimeAt:], seconds)
		copy(attributes[mtimeNanosecondAt:], nanoseconds)
	}
	s.answer.zeros(16) // to be trusted for no time, so that stat(2) asks the host
	s.answer = append(s.answer, attributes[:]...)
	s.answer.end(0, 0)
	return true
}

// reply takes in a message from the host.
func (s *shortcuts) reply(reply []byte) {
	f := fields{rest: reply[4:]}
	code, unique := f.u32(), f.u64()
	op := s.making[unique]
	delete(s.making, unique)
	if code != 0 {
		s.clear()
		return
	}
	id := f.u64()
	f.take(16)
	trusted := time.Duration(f.u64()) * time.Second
	f.take(8)
	switch op {
	case opMkdir:
		s.dirs[id] = newDir{map[string]bool{}, time.Now().Add(trusted)}
	case opCreate:
		s.files[id] = new([attributesSize]byte(f.take(attributesSize)))
	}
}
