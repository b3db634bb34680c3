package gate

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const watchMask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_MODIFY | unix.IN_CLOSE_WRITE |
	unix.IN_ATTRIB | unix.IN_EXCL_UNLINK | unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW

// A watcher hears of changes through inotify.
type watcher struct {
	fd   int
	file *os.File
	buf  []byte

	mu   sync.Mutex
	dirs map[int32]watched
}

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &watcher{fd: fd, file: os.NewFile(uintptr(fd), "inotify"), dirs: map[int32]watched{}}, nil
}

// add watches the directory at a real path. It fails only if the kernel has no more watches to give.
func (w *watcher) add(path string, what watched) error {
	id, err := unix.InotifyAddWatch(w.fd, path, watchMask)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM) {
		return err
	} else if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.dirs[int32(id)] = what
	}
	return nil
}

// drain reports the events that are waiting, up to a bound, and whether the kernel has dropped any.
func (w *watcher) drain(report func(event)) (overflowed bool) {
	const maxReads = 64
	if w.buf == nil {
		w.buf = make([]byte, 64<<10)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for range maxReads {
		size, err := unix.Read(w.fd, w.buf)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return overflowed
		}
		overflowed = w.parse(w.buf[:size], report) || overflowed
	}
	return true
}

func (w *watcher) parse(data []byte, report func(event)) (overflowed bool) {
	for len(data) >= unix.SizeofInotifyEvent {
		id, mask := int32(binary.NativeEndian.Uint32(data)), binary.NativeEndian.Uint32(data[4:])
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(data[12:])
		name, _, _ := bytes.Cut(data[unix.SizeofInotifyEvent:end], []byte{0})
		data = data[end:]
		dir, known := w.dirs[id]
		switch {
		case mask&unix.IN_Q_OVERFLOW != 0:
			overflowed = true
		case mask&unix.IN_IGNORED != 0:
			delete(w.dirs, id)
		case known && len(name) > 0:
			report(event{in: dir, name: string(name), newTree: mask&unix.IN_ISDIR != 0 && mask&unix.IN_ATTRIB == 0})
		}
	}
	return overflowed
}

// wait returns when there are events, or the deadline has come.
func (w *watcher) wait() {
	raw, err := w.file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) bool { // the only error is the deadline
		waiting, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		return waiting > 0
	})
}

// setDeadline ends a wait at that time, which may be now. The zero time is never.
func (w *watcher) setDeadline(at time.Time) { _ = w.file.SetReadDeadline(at) }

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
}
