package fuse

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A watcher uses inotify to learn of changes in the directories that the guest knows.
type watcher struct {
	fd int
	// dirs maps each watch id to its nodes. A directory that is in several shares has several nodes.
	dirs   map[int][]*node
	limit  int
	buffer []byte
}

// newWatcher returns nil if inotify is not available.
func newWatcher() *watcher {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	// The watcher takes only a third of the user's inotify watches, because the rest of paddock and the user's own
	// programs need some too.
	setting, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	allowed, _ := strconv.Atoi(strings.TrimSpace(string(setting)))
	return &watcher{fd, map[int][]*node{}, min(max(allowed, 8192)/3, maxWatches), make([]byte, 64<<10)}
}

// add watches the directory n, which is open as fd. It returns ENOSPC if there are too many watches.
func (w *watcher) add(n *node, fd int) error {
	var fs unix.Statfs_t
	remote := []int64{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC, unix.CEPH_SUPER_MAGIC}
	if err := unix.Fstatfs(fd, &fs); err != nil || slices.Contains(remote, fs.Type) {
		return errors.ErrUnsupported // inotify does not see the changes that other machines make.
	}
	if len(w.dirs) >= w.limit {
		return unix.ENOSPC
	}
	id, err := unix.InotifyAddWatch(w.fd, pathOf(fd), namesChanged|unix.IN_MODIFY|unix.IN_ATTRIB|unix.IN_CLOSE_WRITE|unix.IN_EXCL_UNLINK)
	if err == nil {
		n.watch = id
		w.dirs[id] = append(w.dirs[id], n)
	}
	return err
}

func (w *watcher) remove(n *node) {
	w.dirs[n.watch] = slices.DeleteFunc(w.dirs[n.watch], func(other *node) bool { return other == n })
	if len(w.dirs[n.watch]) == 0 {
		delete(w.dirs, n.watch)
		_, _ = unix.InotifyRmWatch(w.fd, uint32(n.watch)) // This fails if the directory is gone.
	}
}

// descriptor returns the descriptor to poll. For a nil watcher it returns -1, which poll(2) ignores.
func (w *watcher) descriptor() int {
	if w == nil {
		return -1
	}
	return w.fd
}

const namesChanged = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE

// read returns the pending changes, with each entry only once. lost is true if the kernel has dropped events.
// inotify(7) describes their format.
func (w *watcher) read() (changes []change, lost bool) {
	seen := map[dirEntry]int{}
	for pending, _ := unix.IoctlGetInt(w.fd, unix.TIOCINQ); pending > 0; {
		size, err := unix.Read(w.fd, w.buffer)
		if err != nil {
			return nil, true
		}
		pending -= size
		for events := (decoder{rest: w.buffer[:size]}); len(events.rest) > 0; {
			id, mask, _ := int(int32(events.u32())), events.u32(), events.u32()
			name := string(bytes.TrimRight(events.next(uint64(events.u32())), "\x00"))
			lost = lost || mask&unix.IN_Q_OVERFLOW != 0
			for _, dir := range w.dirs[id] {
				at := dirEntry{dir, name}
				if _, ok := seen[at]; !ok {
					seen[at] = len(changes)
					changes = append(changes, change{dirEntry: at})
				}
				if mask&namesChanged != 0 {
					changes[seen[at]].renamed = true
				} else if mask&unix.IN_IGNORED != 0 {
					dir.watch = 0
					delete(w.dirs, id)
				}
			}
		}
	}
	return changes, lost
}

func (w *watcher) close() { unix.Close(w.fd) }
