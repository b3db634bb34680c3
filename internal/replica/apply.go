package replica

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// errMoved says that a path is no longer as it was listed. Another round finds out what to do about it.
var errMoved = errors.New("it keeps changing")

// A change makes one path of a side what the other side has.
type change struct {
	path string
	to   version
	// aside, if set, is where the change goes instead, since path is taken.
	aside string
}

func (c change) hasContent() bool { return c.to.kind == file || c.to.kind == symlink }

// A writer makes changes to a side.
type writer struct {
	*side
	// blind is set for a side that was not listed, and has nothing of its own to lose.
	blind bool
	// lax takes a plain file as it arrives, so that one that is still being written comes back too.
	lax bool
}

// apply makes a change, unless the path has changed since it was listed. It returns what is there now.
func (w writer) apply(c change, content io.Reader) (now version, err error) {
	r, path := w.role(c.path), c.path
	if c.aside != "" {
		path, w.blind = c.aside, true
		// An earlier version may have left a file on the way.
		if above, _ := split(path); strings.Contains(above, ownMark) {
			if _, err := w.apply(change{to: version{kind: directory}, aside: above}, nil); err != nil {
				return now, err
			}
		}
	} else if above, _ := split(path); !w.blind && above != "" && w.seen[above].kind != directory {
		// Only names that the scan saw are entered, so no other spelling leads to a guarded directory.
		return now, errMoved
	}
	dir, name, err := w.parent(path, r == ref)
	if err != nil {
		return now, err
	}
	defer unix.Close(dir)
	at := place{writer: w, dir: dir, name: name, path: path, role: r}
	switch now = c.to.standIn(); c.to.kind {
	case absent:
		err = at.remove()
	case directory, maskedDir:
		err = at.mkdir()
	case symlink:
		err = at.link(c.to, content)
	case maskedFile:
		now, err = at.write(now, strings.NewReader(""))
	default:
		now, err = at.write(c.to, content)
	}
	if err == nil && !w.blind {
		if w.seen[path] = (entry{version: now}); now.kind == absent {
			delete(w.seen, path)
		}
	}
	return now, err
}

// A place is a name in an open directory.
type place struct {
	writer
	dir        int
	name, path string
	role       role
}

// check returns what kind of thing is there, and errMoved unless that is what was listed.
func (p place) check() (isDir bool, err error) {
	var st unix.Stat_t
	err = unix.Fstatat(p.dir, p.name, &st, unix.AT_SYMLINK_NOFOLLOW)
	was, missing := p.seen[p.path], errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return false, err
	}
	isDir = !missing && st.Mode&unix.S_IFMT == unix.S_IFDIR
	same := false
	switch {
	case p.blind:
		same = true
	case missing && p.role == ref:
		text, err := p.packedRef(p.path)
		if err != nil {
			return false, err
		}
		same = text == "" && was.kind != file || sha256.Sum256([]byte(text)) == was.sum
	case missing:
		same = was.kind == absent
	case isDir:
		same = was.kind == directory
	case was.stamp == stampOf(&st) && !was.fresh:
		same = true
	case was.kind == file: // git renews its files' stamps with no change to them
		if f, _, err := regular.Open(p.open, p.path, maxFile); err == nil {
			sum, err := sumOf(f, p.role)
			same = err == nil && fileVersion(p.role, uint16(st.Mode), sum) == was.version
			f.Close()
		}
	}
	if !same {
		return isDir, errMoved
	}
	return isDir, nil
}

// clear checks the place, and takes away what is there unless it can be renamed over.
func (p place) clear(files bool) error {
	isDir, err := p.check()
	switch {
	case err != nil:
		return err
	case isDir:
		err = unix.Unlinkat(p.dir, p.name, unix.AT_REMOVEDIR)
		if errors.Is(err, unix.ENOTEMPTY) && strings.Contains(p.path, ownMark) { // an earlier version that was set aside
			err = unix.Renameat(p.dir, p.name, p.dir, p.name+"-"+rand.Text()[:4])
		}
	case files:
		err = unix.Unlinkat(p.dir, p.name, 0)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (p place) give(name string) error {
	if p.owner == nil {
		return nil
	}
	return unix.Fchownat(p.dir, name, int(p.owner.Uid), int(p.owner.Gid), unix.AT_SYMLINK_NOFOLLOW)
}

// temporaryDir returns the directory that holds the file of temporary.
func (p place) temporaryDir() int {
	if p.spare == nil || p.role.locked() {
		return p.dir
	}
	return int(p.spare.Fd())
}

// temporary makes the file that is to be renamed into place. For git's files that is their lock.
func (p place) temporary() (f *os.File, name string, err error) {
	if name = ownMark + rand.Text(); p.role.locked() {
		name = p.name + ".lock"
	}
	if f, err = openIn(p.temporaryDir(), name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL); errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("%w: git holds %s", errMoved, name)
	}
	return f, name, err
}

func (p place) remove() error {
	if p.role.locked() {
		lock, name, err := p.temporary()
		if err != nil {
			return err
		}
		lock.Close()
		defer unix.Unlinkat(p.dir, name, 0) //nolint:errcheck // git names a lock that stays
	}
	if p.role == ref {
		if _, err := p.check(); err != nil {
			return err
		} else if err := p.unpackRef(); err != nil {
			return err
		}
		p.blind = true
	}
	// A directory with only ignored or passing files in it stays.
	if err := p.clear(true); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return nil
}

// unpackRef takes the ref out of packed-refs.
func (p place) unpackRef() error {
	if content, err := p.packedRef(p.path); err != nil || content == "" {
		return err
	}
	gitDir, refName := p.inGit(p.path)
	list := place{writer: p.writer, role: ref}
	var err error
	if list.dir, list.name, err = p.parent(join(gitDir, "packed-refs"), false); err != nil {
		return err
	}
	defer unix.Close(list.dir)
	return list.replace(0o644, func(lock *os.File) error {
		text, err := p.packedText(gitDir)
		if err == nil {
			_, err = lock.WriteString(git.WithoutPackedRefs(text, map[string]bool{refName: true}))
		}
		return err
	})
}

func (p place) mkdir() error {
	isDir, err := p.check()
	if err != nil || isDir {
		return err
	} else if err := p.clear(true); err != nil {
		return err
	} else if err := unix.Mkdirat(p.dir, p.name, 0o777); err != nil {
		return err
	}
	return p.give(p.name)
}

func (p place) link(to version, content io.Reader) error {
	target, err := io.ReadAll(io.LimitReader(content, maxPath+1))
	if err != nil {
		return err
	} else if sha256.Sum256(target) != to.sum {
		return errMoved
	} else if err := p.clear(true); err != nil {
		return err
	} else if err := unix.Symlinkat(string(target), p.dir, p.name); err != nil {
		return err
	}
	return p.give(p.name)
}

func (p place) write(to version, content io.Reader) (version, error) {
	err := p.replace(to.mode, func(f *os.File) error {
		if n, err := io.Copy(f, io.LimitReader(content, maxFile+1)); err != nil {
			return err
		} else if n > maxFile {
			return regular.ErrTooLarge
		}
		if p.role != object {
			sum, err := sumOf(f, p.role)
			if err != nil {
				return err
			} else if sum != to.sum && (!p.lax || p.role.locked()) {
				return errMoved // a newer ref could name objects that were not listed
			}
			to.sum = sum
		}
		return p.clear(false)
	})
	return to, err
}

// replace puts a file in the place, whole or not at all.
func (p place) replace(mode uint16, fill func(*os.File) error) error {
	f, name, err := p.temporary()
	if err != nil {
		return err
	}
	defer f.Close()
	if err = fill(f); err == nil {
		err = errors.Join(f.Chmod(fs.FileMode(mode)), p.give(name))
	}
	if err == nil && (p.only == "" || p.name != p.only) {
		if err = unix.Renameat(p.temporaryDir(), name, p.dir, p.name); err == nil {
			return nil
		}
	}
	// A file that is mounted, or mounted over, must stay the same file.
	if err == nil || errors.Is(err, unix.EBUSY) {
		err = p.overwrite(f, mode)
	}
	_ = unix.Unlinkat(p.temporaryDir(), name, 0)
	return err
}

func (p place) overwrite(from *os.File, mode uint16) error {
	f, err := openIn(p.dir, p.name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, io.NewSectionReader(from, 0, maxFile))
	return errors.Join(err, f.Chmod(fs.FileMode(mode)), p.give(p.name), f.Close())
}
