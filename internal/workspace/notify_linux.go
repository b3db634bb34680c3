package workspace

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A notifier tells of names that appear in directories.
type notifier struct {
	fd     int
	file   *os.File
	dirs   map[int]string
	buffer []byte
	heard  atomic.Bool
}

func newNotifier() (*notifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return &notifier{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), dirs: map[int]string{}, buffer: make([]byte, 16<<10)}, nil
}

// watch adds a directory, or learns its new name. One that is gone or closed is left to the sweep.
func (n *notifier) watch(dir string) error {
	if len(n.dirs) >= maxWatches {
		return errors.New("too many directories")
	}
	id, err := unix.InotifyAddWatch(n.fd, dir, unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW)
	if err == nil {
		n.dirs[id] = dir
	} else if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM) {
		return errors.New("no watches left")
	}
	return nil
}

// read waits for events, in the format of inotify(7).
func (n *notifier) read() (events []event, err error) {
	if !n.heard.Load() {
		// The first event stays in the queue until heard is set, so that silent finds one or the other.
		conn, err := n.file.SyscallConn()
		if err == nil {
			err = conn.Read(func(uintptr) bool { return !n.empty() })
		}
		if err != nil {
			return nil, err
		}
		n.heard.Store(true)
	}
	size, err := n.file.Read(n.buffer)
	for rest := n.buffer[:size]; len(rest) >= unix.SizeofInotifyEvent; {
		id, mask := int(binary.NativeEndian.Uint32(rest)), binary.NativeEndian.Uint32(rest[4:])
		end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(rest[12:]))
		name := bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")
		switch rest = rest[end:]; {
		case mask&unix.IN_Q_OVERFLOW != 0:
			events = append(events, event{})
		case mask&unix.IN_IGNORED != 0:
			delete(n.dirs, id)
		case len(name) > 0 && n.dirs[id] != "":
			events = append(events, event{n.dirs[id] + "/" + string(name), mask&unix.IN_ISDIR != 0, mask&unix.IN_MOVED_TO != 0})
		}
	}
	return events, err
}

// silent reports whether there has been no event, read or not.
func (n *notifier) silent() bool { return n.empty() && !n.heard.Load() }

func (n *notifier) empty() bool {
	pending, err := unix.IoctlGetInt(n.fd, unix.TIOCINQ)
	return err == nil && pending == 0
}

// interrupt makes read fail, now and from now on.
func (n *notifier) interrupt() { _ = n.file.SetReadDeadline(time.Unix(1, 0)) }

func changeTime(info fs.FileInfo) time.Time {
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		return time.Unix(st.Ctim.Unix())
	}
	return time.Now()
}
