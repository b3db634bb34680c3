package replica

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/ignore"
	"github.com/paddock-sandbox/paddock/internal/nofollow"
	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// A file that changed this shortly before a scan may change again under the same stamp.
// The second figure is for file systems that count in whole seconds.
const fineTick, coarseTick = 20 * time.Millisecond, 3 * time.Second

var errTooMany = fmt.Errorf("it has over %d paths, or %d MiB of them", maxEntries, maxListing>>20)

// A scope says what belongs to a tree. Both sides go by the host's.
type scope struct {
	// only, if set, is the one name that does.
	only string
	// ignores is in the syntax of .gitignore. A project's own such files count too.
	ignores      string
	project, git bool
	// carriesIgnored is that of the Tree.
	carriesIgnored bool
	// tracked holds the paths that count although they are ignored, and the directories above them.
	tracked map[string]bool
}

// leavesOut reports whether a path that is ignored stays on its own side.
func (s scope) leavesOut(path string, isDir bool) bool {
	if s.tracked[path] {
		return false
	} else if !s.carriesIgnored {
		return true
	}
	if !isDir {
		path, _ = split(path)
	}
	return slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool { return rules.IsDependency(name) || rules.IsBuild(name) })
}

// A side is one copy of a tree. The same code reads and writes both.
type side struct {
	scope
	root *os.File
	// hides, which only the host has, says what must not be read.
	hides func(path string) (masked, secret bool)
	// spare, if set, is where a file is written before it gets its name. Whoever watches root then sees it only whole.
	spare *os.File
	// owner, if set, is given what is made.
	owner *unix.Stat_t
	// untouched is set from a Server's start until its first scan. No command has run by then.
	untouched bool
	// seen is the last scan, with what has been written since.
	seen listing

	packed      map[string]string
	packedStamp stamp
}

func (s *side) parent(path string, create bool) (fd int, name string, err error) {
	dir, name := split(path)
	fd, err = nofollow.Dir(int(s.root.Fd()), dir, create)
	return fd, name, err
}

// open is a [regular.Opener].
func (s *side) open(path string, flags int, _ fs.FileMode) (*os.File, error) {
	dir, name, err := s.parent(path, false)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dir)
	return openIn(dir, name, flags)
}

func openIn(dir int, name string, flags int) (*os.File, error) {
	fd, err := nofollow.Open(dir, name, flags|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (s *side) lstat(path string) (st unix.Stat_t, err error) {
	dir, name, err := s.parent(path, false)
	if err != nil {
		return st, err
	}
	defer unix.Close(dir)
	err = unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	return st, err
}

func readlink(dir int, name string) (string, error) {
	target := make([]byte, maxPath+1)
	n, err := unix.Readlinkat(dir, name, target)
	if n > maxPath {
		err = unix.ENAMETOOLONG
	}
	return string(target[:max(n, 0)]), err
}

func sumOf(f *os.File, r role) (digest, error) {
	if r == index {
		if sum, ok := git.StagedDigest(f); ok {
			return sum, nil
		}
	}
	sum := sha256.New()
	_, err := io.Copy(sum, io.NewSectionReader(f, 0, maxFile))
	return digest(sum.Sum(nil)), err
}

// fileVersion leaves the mode out where it is git's choice and differs from machine to machine.
func fileVersion(r role, mode uint16, sum digest) version {
	switch r {
	case plain:
		return version{file, mode & 0o777, sum}
	case object:
		return version{kind: file, mode: 0o444}
	}
	return version{file, 0o644, sum}
}

type scan struct {
	*side
	ctx   context.Context
	began time.Time
	cache listing
	found listing
	size  int
}

// scan lists the tree. It reads only the files whose stamp is not that in cache.
func (s *side) scan(ctx context.Context, cache listing) error {
	sc := &scan{side: s, ctx: ctx, began: time.Now(), cache: cache, found: make(listing, len(cache))}
	var err error
	if ignores := (*ignore.Rules)(nil).With("", s.ignores); s.only != "" {
		err = sc.visit(int(s.root.Fd()), s.only, ignores, false)
	} else {
		err = sc.walk(int(s.root.Fd()), ".", "", ignores, false)
	}
	if err == nil {
		s.seen = sc.found
	}
	return err
}

func (sc *scan) add(path string, e entry) error {
	sc.found[path] = e
	if sc.size += len(path); len(sc.found) > maxEntries || sc.size > maxListing {
		return errTooMany
	}
	return sc.ctx.Err()
}

func (sc *scan) mark(path string, k kind) error {
	return sc.add(path, entry{version: version{kind: k}})
}

// miss notes a path that could not be read, unless it has just gone.
func (sc *scan) miss(path string, err error) error {
	if delete(sc.found, path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return sc.mark(path, unread)
}

func (sc *scan) walk(parent int, name, path string, ignores *ignore.Rules, within bool) error {
	dir, err := openIn(parent, name, nofollow.Directory)
	var names []string
	if err == nil {
		defer dir.Close()
		if names, err = dir.Readdirnames(maxEntries + 1); errors.Is(err, io.EOF) {
			err = nil
		}
	}
	if err != nil && path == "" {
		return err
	} else if err != nil || len(path) > maxPath-256 {
		return sc.miss(path, err)
	}
	if sc.project && path != "" && slices.Contains(names, ".git") {
		ignores, within = nil, false
	}
	if sc.project && slices.Contains(names, ".gitignore") {
		text, _ := regular.Read(sc.open, join(path, ".gitignore"), maxText)
		ignores = ignores.With(path, string(text))
	}
	// A ref that is listed has its objects by the time that they are, and one that is being packed is seen on one side of that.
	late := func(name string) int { return slices.Index([]string{"packed-refs", "objects"}, name) }
	slices.SortStableFunc(names, func(a, b string) int { return late(a) - late(b) })
	for _, name := range names {
		if err := sc.visit(int(dir.Fd()), join(path, name), ignores, within); err != nil {
			return err
		}
	}
	return nil
}

// visit lists one name. within says that a directory above it is ignored.
func (sc *scan) visit(dir int, path string, ignores *ignore.Rules, within bool) error {
	_, name := split(path)
	r := sc.role(path)
	if own := strings.Contains(name, ownMark); own && sc.hides != nil {
		return sc.mark(path, ignored) // it keeps its directory on the host
	} else if own || r == passing {
		// A lock or a half-written file can then only be a killed process's, and the lock would stop git for good.
		if sc.untouched && (strings.HasPrefix(name, ownMark) || r == passing && git.IsLock(name)) {
			_ = unix.Unlinkat(dir, name, 0) // git names a lock that stays
		}
		return nil
	}
	var st unix.Stat_t
	if err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return sc.miss(path, err)
	}
	isDir, masked, secret := st.Mode&unix.S_IFMT == unix.S_IFDIR, false, false
	if sc.hides != nil {
		masked, secret = sc.hides(path)
	}
	if _, rest := sc.inGit(path); rest != "" || name == ".git" {
		ignores, within = nil, false
	}
	within = within || secret || ignores.Match(path, isDir)
	switch {
	case masked && isDir:
		return sc.mark(path, maskedDir)
	case masked:
		return sc.mark(path, maskedFile)
	case within && sc.leavesOut(path, isDir):
		return sc.mark(path, ignored)
	case isDir:
		if err := sc.mark(path, directory); err != nil {
			return err
		}
		return sc.walk(dir, name, path, ignores, within)
	case r == packedRefs:
		return sc.unpack(path)
	case st.Mode&unix.S_IFMT == unix.S_IFLNK:
		target, err := readlink(dir, name)
		if err != nil {
			return sc.miss(path, err)
		}
		return sc.add(path, entry{version: version{kind: symlink, sum: sha256.Sum256([]byte(target))}, stamp: stampOf(&st)})
	case st.Mode&unix.S_IFMT != unix.S_IFREG:
		return sc.mark(path, ignored)
	}
	return sc.read(dir, path, r, &st)
}

func (sc *scan) read(dir int, path string, r role, st *unix.Stat_t) error {
	e, was := entry{stamp: stampOf(st)}, sc.cache[path]
	if st.Size > maxFile {
		return sc.mark(path, unread)
	} else if was.stamp == e.stamp && was.kind == file && !was.fresh {
		return sc.add(path, was)
	}
	tick := fineTick
	if st.Ctim.Nsec == 0 {
		tick = coarseTick
	}
	e.fresh = st.Ctim.Nano() > sc.began.Add(-tick).UnixNano()
	if r != object {
		_, name := split(path)
		f, err := openIn(dir, name, unix.O_RDONLY)
		if err == nil {
			e.sum, err = sumOf(f, r)
			f.Close()
		}
		if err != nil {
			return sc.miss(path, err)
		}
	}
	e.version = fileVersion(r, uint16(st.Mode), e.sum)
	return sc.add(path, e)
}

// unpack lists the packed refs that have no file of their own.
func (sc *scan) unpack(path string) error {
	gitDir, _ := split(path)
	refs, err := sc.packedIn(gitDir)
	if err != nil {
		// Any ref could be in it.
		below := join(gitDir, "refs") + "/"
		maps.DeleteFunc(sc.found, func(path string, _ entry) bool { return strings.HasPrefix(path, below) })
		return sc.mark(join(gitDir, "refs"), unread)
	}
	for name, content := range refs {
		path, above := join(gitDir, name), gitDir
		for part := range strings.SplitSeq(name, "/") {
			above = join(above, part)
			e, listed := sc.found[above]
			if listed && e.kind != directory || sc.role(above) == passing || !validPath(above) {
				break
			} else if above == path && !listed {
				err = sc.add(path, entry{version: fileVersion(ref, 0, sha256.Sum256([]byte(content)))})
			} else if !listed {
				err = sc.mark(above, directory)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// content opens what a file or a symlink holds.
func (s *side) content(path string, k kind) (io.ReadCloser, error) {
	text := ""
	switch k {
	case symlink:
		dir, name, err := s.parent(path, false)
		if err != nil {
			return nil, err
		}
		defer unix.Close(dir)
		if text, err = readlink(dir, name); err != nil {
			return nil, err
		}
	case file:
		f, _, err := regular.Open(s.open, path, maxFile)
		if err == nil {
			return f, nil
		} else if !errors.Is(err, fs.ErrNotExist) || s.role(path) != ref {
			return nil, err
		} else if text, _ = s.packedRef(path); text == "" {
			return nil, err
		}
	}
	return io.NopCloser(strings.NewReader(text)), nil
}
