package replica

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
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
	// blind is set for a side that has nothing of its own to lose.
	blind bool
	// lax takes a plain file as it arrives, so that one that is still being written comes back too.
	lax bool
}

// apply makes a change, unless the path has changed since it was listed. It returns what is there now.
func (w writer) apply(c change, content io.Reader) (version, error) {
	r, path := w.role(c.path), c.path
	above, _ := safefs.Split(path)
	if c.aside != "" {
		path, w.blind = c.aside, true
	} else if !w.blind && above != "" && w.seen[above].kind != directory {
		// Only names that the scan saw are entered, so no other spelling leads to a guarded directory.
		return version{}, errMoved
	}
	dir, name, err := w.parent(path, r == ref || c.aside != "")
	if safefs.IsGone(err) {
		return version{}, fmt.Errorf("%w: %w", errMoved, err)
	} else if err != nil {
		return version{}, err
	}
	defer dir.Close()
	t := target{writer: w, dir: dir, name: name, path: path, role: r}
	now := c.to.standIn()
	switch c.to.kind {
	case absent:
		err = t.remove()
	case directory, maskedDir:
		err = t.mkdir(now.mode)
	case symlink:
		err = t.link(c.to, content)
	case maskedFile:
		now, err = t.write(now, strings.NewReader(""))
	default:
		now, err = t.write(c.to, content)
	}
	if err == nil && c.aside == "" {
		w.seen.set(path, entry{now, t.stampAfter(now)})
	}
	return now, err
}

// A target is a name in an open directory, that a change is made to.
type target struct {
	writer
	dir        *safefs.Dir
	name, path string
	role       role
}

// stampAfter returns the stamp of a file that has just been written, if any later write would change that.
// It would, as it sets the time to the present.
func (t target) stampAfter(written version) stamp {
	const longestTick = 20 * time.Millisecond
	if written.mtime == 0 || time.Since(time.Unix(0, written.mtime)) < longestTick {
		return stamp{}
	}
	info, _ := t.dir.Stat(t.name)
	if info.Mtime != written.mtime || info.Perm() != uint32(written.mode) {
		return stamp{}
	}
	return stampOf(info)
}

// check returns what is there, and errMoved unless that is what was listed.
func (t target) check() (safefs.Info, error) {
	info, err := t.dir.Stat(t.name)
	if err != nil {
		return info, err
	}
	was := t.seen[t.path]
	var same bool
	switch {
	case t.blind:
		same = true
	case !info.Exists() && t.role == ref:
		text, err := t.packedRef(t.path)
		if err != nil {
			return info, err
		}
		same = text == "" && was.kind != file || sha256.Sum256([]byte(text)) == was.sum
	case !info.Exists():
		same = was.kind == absent
	case info.IsDir():
		same = was.kind == directory
	case was.stamp == stampOf(info):
		same = true
	default: // git renews its files' stamps with no change to them
		same = t.readVersion(info).content() == was.content()
	}
	if !same {
		return info, errMoved
	}
	return info, nil
}

// readVersion returns the version of the file or link that is there.
func (t target) readVersion(info safefs.Info) version {
	if info.IsLink() {
		text, _ := t.dir.Readlink(t.name)
		return version{kind: symlink, sum: sha256.Sum256([]byte(text))}
	}
	if t.role == object && info.IsRegular() && info.Size > 0 {
		return fileVersion(object, version{})
	}
	sum, err := sumAt(t.dir, t.path, t.role, info.Size)
	if err != nil || !info.IsRegular() {
		return version{kind: kinds}
	}
	return fileVersion(t.role, version{mode: uint16(info.Perm()), sum: sum})
}

// clear checks the target, and takes away a directory that is there. With files it takes those away too.
func (t target) clear(files bool) error {
	info, err := t.check()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		err = t.dir.RemoveDir(t.name)
	case files:
		err = t.dir.Remove(t.name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (t target) give(dir *safefs.Dir, name string) error {
	if t.owner == nil {
		return nil
	}
	return dir.Chown(name, t.owner.UID, t.owner.GID)
}

// temporary makes the file that is to be renamed into place. For git's files that is their lock.
func (t target) temporary() (*os.File, safefs.Spot, error) {
	spot := safefs.Spot{Dir: t.dir, Name: safefs.TempName()}
	if t.role.locked() {
		spot.Name = t.name + ".lock"
	} else if t.spare != nil {
		spot.Dir = t.spare
	}
	f, err := spot.Dir.OpenFile(spot.Name, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if errors.Is(err, fs.ErrExist) {
		err = fmt.Errorf("%w: git holds %s", errMoved, spot.Name)
	}
	return f, spot, err
}

func (t target) remove() error {
	if t.role.locked() {
		lock, spot, err := t.temporary()
		if err != nil {
			return err
		}
		lock.Close()
		defer spot.Discard()
	}
	if t.role == ref {
		if _, err := t.check(); err != nil {
			return err
		}
		if err := t.unpackRef(); err != nil {
			return err
		}
		t.blind = true
	}
	err := t.clear(true)
	if safefs.IsNotEmpty(err) {
		t.listener.touch(t.side, t.path) // it holds locks or new files, and the next scan lists it again
		return nil
	}
	return err
}

// unpackRef takes the ref out of packed-refs.
func (t target) unpackRef() error {
	content, err := t.packedRef(t.path)
	if err != nil || content == "" {
		return err
	}
	gitDir, refName := t.inGit(t.path)
	list := target{writer: t.writer, role: ref}
	if list.dir, list.name, err = t.parent(safefs.Join(gitDir, "packed-refs"), false); err != nil {
		return err
	}
	defer list.dir.Close()
	return list.replace(version{mode: 0o644}, func(lock *os.File) error {
		text, err := t.packedText(gitDir)
		if err == nil {
			_, err = lock.WriteString(git.WithoutPackedRefs(text, map[string]bool{refName: true}))
		}
		return err
	})
}

// mkdir leaves the mode to the umask if it is 0.
func (t target) mkdir(mode uint16) error {
	info, err := t.check()
	if err != nil {
		return err
	}
	if !info.IsDir() {
		if err := t.clear(true); err != nil {
			return err
		}
		if err := errors.Join(t.dir.Mkdir(t.name, 0o777), t.give(t.dir, t.name)); err != nil {
			return err
		}
	}
	if mode == 0 {
		return nil
	}
	made, err := t.dir.Sub(t.name)
	if err != nil {
		return err
	}
	defer made.Close()
	return made.ChmodSelf(uint32(mode) | 0o700)
}

func (t target) link(to version, content io.Reader) error {
	text, err := io.ReadAll(io.LimitReader(content, maxPath+1))
	if err != nil {
		return err
	} else if sha256.Sum256(text) != to.sum {
		return errMoved
	}
	if err := t.clear(true); err != nil {
		return err
	}
	link := &safefs.Content{Info: safefs.Info{Mode: unix.S_IFLNK, Mtime: time.Now().UnixNano()}, Data: text}
	if err := t.dir.Write(t.name, link); err != nil {
		return err
	}
	return t.give(t.dir, t.name)
}

func (t target) write(to version, content io.Reader) (version, error) {
	err := t.replace(to, func(f *os.File) error {
		size, err := copyBuffered(f, io.LimitReader(content, maxFile+1))
		if err != nil {
			return err
		} else if size > maxFile {
			return safefs.ErrTooLarge
		}
		if t.role != object {
			sum, err := sumOf(f, t.role)
			if err != nil {
				return err
			} else if sum != to.sum && (!t.lax || t.role.locked()) {
				return errMoved // a newer ref could name objects that were not listed
			}
			to.sum = sum
		}
		if t.role == index {
			if err := t.restamp(f, size); err != nil {
				return err
			}
		}
		return t.clear(false)
	})
	return to, err
}

// restamp has an index that has just arrived describe this side's files, which have come before it.
func (t target) restamp(f *os.File, size int64) error {
	top, isTop := strings.CutSuffix("/"+t.path, "/.git/index")
	if !isTop || t.git || size > maxPacked {
		return nil
	}
	data, err := io.ReadAll(io.NewSectionReader(f, 0, size))
	if err != nil {
		return err
	}
	var dir *safefs.Dir
	defer func() { dir.Close() }()
	opened := ""
	data = git.Restamp(data, func(name string, into *unix.Stat_t) (err error) {
		above, name := safefs.Split(top + "/" + name)
		if dir == nil || above != opened {
			dir.Close()
			if dir, err = t.root.Walk(above, false); err != nil {
				return err
			}
			opened = above
		}
		if err := dir.RawStat(name, into); err != nil {
			return err
		}
		// Git would miss a further change to such a file within the same tick of the clock.
		if time.Since(time.Unix(into.Mtim.Unix())) < coarseTick {
			return errMoved
		}
		return nil
	})
	_, err = f.WriteAt(data, 0)
	return errors.Join(err, f.Truncate(int64(len(data))))
}

// replace puts a file with the mode and time of v at the target, whole or not at all.
func (t target) replace(v version, fill func(*os.File) error) error {
	f, spot, err := t.temporary()
	if err != nil {
		return err
	}
	defer f.Close()
	if err := errors.Join(fill(f), t.finish(f, spot, v)); err != nil {
		spot.Discard()
		return err
	}
	// A file that is mounted, or mounted over, must stay the same file.
	err = unix.EBUSY
	if t.name != t.only {
		err = spot.Dir.Replace(spot.Name, t.dir, t.name)
	}
	if err == nil {
		return nil
	}
	defer spot.Discard()
	if !errors.Is(err, unix.EBUSY) {
		return err
	}
	mounted, err := t.dir.OpenFile(t.name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = copyBuffered(mounted, io.NewSectionReader(f, 0, maxFile))
	return errors.Join(err, t.finish(mounted, safefs.Spot{Dir: t.dir, Name: t.name}, v), mounted.Close())
}

// finish gives the file that is open at spot its mode, owner and time.
func (t target) finish(f *os.File, spot safefs.Spot, v version) error {
	err := errors.Join(f.Chmod(fs.FileMode(v.mode)), t.give(spot.Dir, spot.Name))
	if err != nil || v.mtime == 0 {
		return err
	}
	return spot.Dir.SetTime(spot.Name, v.mtime)
}
