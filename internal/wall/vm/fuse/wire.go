package fuse

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// The protocol is version 7.31 of <linux/fuse.h>. All of its constants have their Linux values, even on a macOS host.
const (
	versionMajor, versionMinor = 7, 31

	requestHeader = 40
	replyHeader   = 16
	entrySize     = 128
	rootID        = 1
)

const (
	opLookup      = 1
	opForget      = 2
	opGetattr     = 3
	opSetattr     = 4
	opReadlink    = 5
	opSymlink     = 6
	opMknod       = 8
	opMkdir       = 9
	opUnlink      = 10
	opRmdir       = 11
	opRename      = 12
	opLink        = 13
	opRead        = 15
	opWrite       = 16
	opStatfs      = 17
	opRelease     = 18
	opFsync       = 20
	opInit        = 26
	opFsyncdir    = 30
	opAccess      = 34
	opCreate      = 35
	opIoctl       = 39
	opBatchForget = 42
	opFallocate   = 43
	opReaddirplus = 44
	opRename2     = 45

	// opAck is not part of FUSE. The relay sends it to acknowledge a control message, with that message's id as the
	// request id.
	opAck = 1 << 30
)

// A message that the host sends on its own has request id 0, and one of these codes in place of the error number.
const (
	invalidateInode = 2
	invalidateEntry = 3

	// Control messages are not part of FUSE. The relay handles them in order with the invalidations.
	controlPing   = 1000
	controlPause  = 1001 // The relay must forward no more requests.
	controlResume = 1002
)

// These are O_EXCL and O_APPEND.
const (
	flagExclusive = 0x80
	flagAppend    = 0x400
)

// These bits say which attributes a FUSE_SETATTR sets. The bit for a time, shifted left by nowShift, means that the
// time is set to the present.
const (
	setMode, setSize             = 1 << 0, 1 << 3
	setAtime, setMtime, nowShift = 1 << 4, 1 << 5, 3
)

// A decoder reads the fields of a message from the guest. Past the end of the message it returns zeros, and sets
// short.
type decoder struct {
	rest  []byte
	short bool
}

// next consumes and returns size bytes. Callers also use it to skip fields.
func (d *decoder) next(size uint64) []byte {
	if size > uint64(len(d.rest)) {
		d.rest, d.short = nil, true
		return nil
	}
	taken := d.rest[:size]
	d.rest = d.rest[size:]
	return taken
}

// uint reads a little-endian integer of size bytes.
func (d *decoder) uint(size uint64) (n uint64) {
	for i, b := range d.next(size) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func (d *decoder) u32() uint32 { return uint32(d.uint(4)) }
func (d *decoder) u64() uint64 { return d.uint(8) }

// cstring reads a NUL-terminated string.
func (d *decoder) cstring() string {
	s := string(d.next(uint64(bytes.IndexByte(d.rest, 0))))
	d.next(1)
	return s
}

// checkName returns an error unless name is a single, valid entry of a directory.
func checkName(name string) error {
	if len(name) > maxName {
		return unix.ENAMETOOLONG
	}
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return unix.EINVAL
	}
	return nil
}

// A message is a buffer to which the fields of outgoing messages are appended.
type message []byte

func (m *message) u32(values ...uint32) {
	for _, v := range values {
		*m = binary.LittleEndian.AppendUint32(*m, v)
	}
}

func (m *message) u64(values ...uint64) {
	for _, v := range values {
		*m = binary.LittleEndian.AppendUint64(*m, v)
	}
}

func (m *message) cstring(s string) { *m = append(append(*m, s...), 0) }
func (m *message) zeros(n int)      { *m = append(*m, make([]byte, n)...) }

// begin appends the header of a reply or an invalidation, and returns the offset to pass to end.
func (m *message) begin(unique uint64) int {
	m.u64(0, unique)
	return len(*m) - replyHeader
}

// end fills in the length and the code of the message that begins at start.
func (m *message) end(start int, code int32) {
	binary.LittleEndian.PutUint32((*m)[start:], uint32(len(*m)-start))
	binary.LittleEndian.PutUint32((*m)[start+4:], uint32(code))
}

// linuxErrno translates an error of the host to a Linux error number. Linux and macOS agree on the numbers up to 34,
// except for EAGAIN and EDEADLK. An unknown error becomes EIO.
func linuxErrno(err error) int32 {
	const generalFailure, lastShared = 5, 34
	errno, _ := errors.AsType[unix.Errno](err)
	for _, pair := range [...]struct {
		host  unix.Errno
		linux int32
	}{
		{unix.EAGAIN, 11}, {unix.EDEADLK, 35}, {unix.ENAMETOOLONG, 36}, {unix.ENOSYS, 38}, {unix.ENOTEMPTY, 39}, {unix.ELOOP, 40},
		{unix.EOVERFLOW, 75}, {unix.EILSEQ, 84}, {unix.ENOTSUP, 95}, {unix.EOPNOTSUPP, 95}, {unix.ESTALE, 116}, {unix.EDQUOT, 122},
	} {
		if errno == pair.host {
			return pair.linux
		}
	}
	if errno == 0 || errno > lastShared {
		return generalFailure
	}
	return int32(errno)
}
