package workspace

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxRemembered bounds the names in listings.
	maxRemembered = 50_000
	// Directories are read ahead by up to maxReaders goroutines, readerShare at a time for each.
	maxReaders  = 4
	readerShare = 16
)

// listings spare each later look of a run the directories that have not changed.
type listings struct {
	byPath map[string]listing
	names  int
}

type listing struct {
	// version is zero if it cannot be relied on.
	version dirVersion
	entries []fs.DirEntry
}

// A dirVersion changes with a directory's entries and with its mode. No program can set it back.
type dirVersion struct {
	inode   uint64
	changed unix.Timespec
}

func (l *listings) remember(dir string, found listing) {
	names := l.names - len(l.byPath[dir].entries) + len(found.entries)
	if found.version != (dirVersion{}) && names+len(l.byPath) <= maxRemembered {
		l.byPath[dir], l.names = found, names
	}
}

// list returns up to maxNamesInDir entries of a directory, and whether it has more.
func (p *planner) list(dir string) (entries []fs.DirEntry, more bool) {
	p.watch(dir)
	entries, err := p.readDir(dir)
	if errors.Is(err, fs.ErrPermission) && p.reopen(dir) {
		entries, err = p.readDir(dir)
	}
	if err != nil {
		p.unreadable(dir, err)
		return nil, false
	}
	return entries[:min(len(entries), maxNamesInDir)], len(entries) > maxNamesInDir
}

func (p *planner) readDir(dir string) ([]fs.DirEntry, error) {
	found, ok := p.ahead[dir]
	var err error
	if delete(p.ahead, dir); !ok {
		t, rest := p.locate(dir)
		found, err = p.listings.read(t, rest, dir)
	}
	p.listings.remember(dir, found)
	return found.entries, err
}

// readAhead lists the first of some directories side by side, for the calls of list that follow.
// A look during a run must watch each directory before it lists it, and so reads none ahead.
func (p *planner) readAhead(dirs []string) {
	readers := min(runtime.GOMAXPROCS(0), maxReaders, len(dirs)/readerShare)
	if _, done := p.ahead[dirs[0]]; done || readers < 2 || p.run != nil && !p.final {
		return
	}
	found := make([]map[string]listing, readers)
	var wg sync.WaitGroup
	for i := range readers {
		wg.Go(func() {
			found[i] = make(map[string]listing, readerShare)
			own := tree{root: p.trees[0].root}
			defer own.forget()
			names := 0
			for _, dir := range dirs[i*readerShare:][:readerShare] {
				// What fails here is left to list, which knows what to do about it.
				if t, rest := p.locate(dir); t == p.trees[0] && names < maxNamesInDir {
					if l, err := p.listings.read(&own, rest, dir); err == nil {
						found[i][dir], names = l, names+len(l.entries)
					}
				}
			}
		})
	}
	wg.Wait()
	p.ahead = found[0]
	for _, more := range found[1:] {
		maps.Copy(p.ahead, more)
	}
}

// read takes the last step itself, and follows no link there. Through an os.Root that would
// cost twice the system calls, and one more for each entry.
func (l *listings) read(t *tree, rest, dir string) (listing, error) {
	parent, name := unix.AT_FDCWD, dir
	if t != nil {
		var err error
		if parent, name, err = t.parentOf(filepath.Clean(rest)); err != nil {
			return listing{}, err
		}
	}
	var stat unix.Stat_t
	if old, ok := l.byPath[dir]; ok {
		if unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && old.version == (dirVersion{stat.Ino, stat.Ctim}) {
			return old, nil
		}
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	for errors.Is(err, unix.EINTR) {
		fd, err = unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	}
	if errors.Is(err, unix.ELOOP) {
		err = unix.ENOTDIR
	}
	if err != nil {
		return listing{}, err
	}
	f := os.NewFile(uintptr(fd), dir)
	defer f.Close()
	// Asking for "." also fails on a directory that can be listed but not entered.
	if err := unix.Fstatat(fd, ".", &stat, 0); err != nil {
		return listing{}, err
	}
	lasts := settled(time.Unix(stat.Ctim.Unix()))
	entries, err := f.ReadDir(maxNamesInDir + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return listing{}, err
	}
	if !lasts {
		return listing{entries: entries}, nil
	}
	return listing{dirVersion{stat.Ino, stat.Ctim}, entries}, nil
}

// settled reports whether the next change to a file is sure to alter this change time.
// Some file systems keep it coarsely, or not at all.
func settled(changed time.Time) bool {
	return changed.Nanosecond()%int(clockSlack) != 0 && time.Since(changed) > 2*clockSlack
}

// parentOf returns a descriptor of the directory that holds a clean name, which is valid until the next call, and the name within it.
func (t *tree) parentOf(name string) (fd int, base string, err error) {
	dir, base := filepath.Split(name)
	if t.parent == nil || dir != t.parentName {
		t.forget()
		if t.parent, err = t.root.OpenFile(dir+".", os.O_RDONLY|unix.O_DIRECTORY|unix.O_NONBLOCK, 0); err != nil {
			return 0, "", err
		}
		t.parentName = dir
	}
	return int(t.parent.Fd()), base, nil
}
