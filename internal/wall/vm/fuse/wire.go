package fuse

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// The protocol is that of <linux/fuse.h>, version 7.31. Every number in it is Linux's, whatever the host.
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

	// opAck is the relay's own. It answers a control message, and has that one's number.
	opAck = 1 << 30
)

// What the host sends unasked has no request's number, and a code in the place of the error.
const (
	noticeInode = 2
	noticeEntry = 3

	// These are for the relay, which takes them in turn with the notices.
	controlPing    = 1000
	controlHold    = 1001 // pass on no more requests
	controlRelease = 1002
)

// Flags of open(2).
const (
	flagExclusive = 0x80
	flagAppend    = 0x400
)

// What a request sets of a file's attributes. Shifted, each time's bit says to take the present.
const (
	setMode, setSize             = 1 << 0, 1 << 3
	setAtime, setMtime, nowShift = 1 << 4, 1 << 5, 3
)

// fields reads a message from the guest. Past its end it yields zeros, and is marked as short.
type fields struct {
	rest  []byte
	short bool
}

func (f *fields) take(size uint64) []byte {
	if size > uint64(len(f.rest)) {
		f.rest, f.short = nil, true
		return nil
	}
	taken := f.rest[:size]
	f.rest = f.rest[size:]
	return taken
}

func (f *fields) number(size uint64) (n uint64) {
	for i, b := range f.take(size) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func (f *fields) u32() uint32 { return uint32(f.number(4)) }
func (f *fields) u64() uint64 { return f.number(8) }

// text reads up to a NUL.
func (f *fields) text() string {
	text := string(f.take(uint64(bytes.IndexByte(f.rest, 0))))
	f.take(1)
	return text
}

// checkName passes only what names one entry of a directory.
func checkName(name string) error {
	if len(name) > maxName {
		return unix.ENAMETOOLONG
	} else if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return unix.EINVAL
	}
	return nil
}

// A message is built by appending.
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

func (m *message) text(s string) { *m = append(append(*m, s...), 0) }
func (m *message) zeros(n int)   { *m = append(*m, make([]byte, n)...) }

// begin starts a reply or a notice, and returns its position for end.
func (m *message) begin(unique uint64) int {
	m.u64(0, unique)
	return len(*m) - replyHeader
}

func (m *message) end(start int, code int32) {
	binary.LittleEndian.PutUint32((*m)[start:], uint32(len(*m)-start))
	binary.LittleEndian.PutUint32((*m)[start+4:], uint32(code))
}

// linuxErrno translates an error of the host.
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
