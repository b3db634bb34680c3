package inotify

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const mask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_MODIFY | unix.IN_CLOSE_WRITE |
	unix.IN_ATTRIB | unix.IN_EXCL_UNLINK | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW

// New returns a Watcher that watches nothing yet.
func New() (*Watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &Watcher{fd: fd, file: os.NewFile(uintptr(fd), "inotify")}, nil
}

// Add watches the directory at path, whose last name must not be a link. It fails with ENOSPC if the user has no watches left.
func (w *Watcher) Add(path string) (ID, error) {
	id, err := unix.InotifyAddWatch(w.fd, path, mask)
	return ID(id), err
}

// Drain reports the events that are waiting, up to a bound, and whether any were dropped or left.
func (w *Watcher) Drain(report func(Event)) (overflowed bool) {
	const maxReads = 64
	if w.buf == nil {
		w.buf = make([]byte, 64<<10)
	}
	for range maxReads {
		size, err := unix.Read(w.fd, w.buf)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return overflowed
		}
		overflowed = parse(w.buf[:size], report) || overflowed
	}
	return true
}

func parse(data []byte, report func(Event)) (overflowed bool) {
	for len(data) >= unix.SizeofInotifyEvent {
		id, what := ID(binary.NativeEndian.Uint32(data)), binary.NativeEndian.Uint32(data[4:])
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(data[12:])
		name, _, _ := bytes.Cut(data[unix.SizeofInotifyEvent:end], []byte{0})
		data = data[end:]
		switch {
		case what&unix.IN_Q_OVERFLOW != 0:
			overflowed = true
		case what&unix.IN_IGNORED != 0:
			report(Event{Dir: id})
		case len(name) > 0:
			report(Event{Dir: id, Name: string(name), NewTree: what&unix.IN_ISDIR != 0 && what&unix.IN_ATTRIB == 0})
		}
	}
	return overflowed
}

// Wait returns when there are events. It fails when the deadline has come, or the Watcher is closed.
func (w *Watcher) Wait() error {
	raw, err := w.file.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) bool {
		waiting, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		return waiting > 0
	})
}
