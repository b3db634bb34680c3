package git

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// errBusy says that git holds a lock, or has changed a file since it was read. A later try may succeed.
var errBusy = errors.New("git is using it")

// lockMode tells our lock files from git's: neither a umask nor a mount's mask gives it. A lock of this mode that no process
// holds a flock on was left by a paddock that was killed. It is writable, since the file has it for a moment after its rename.
const lockMode = 0o610

// A lockFile is git's lock on a file: NAME.lock, which holds the new content and is renamed onto NAME.
type lockFile struct {
	in   *folder
	name string
	file *os.File
}

// lock takes the lock on name, with the content that commit will give it.
func (f *folder) lock(name, content string) (*lockFile, error) {
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
	file, _, err := f.open(name+".lock", flags, lockMode)
	if errors.Is(err, unix.EEXIST) && f.breakStaleLock(name+".lock") {
		file, _, err = f.open(name+".lock", flags, lockMode)
	}
	if errors.Is(err, unix.EEXIST) {
		return nil, f.wrap(name+".lock", errBusy)
	} else if err != nil {
		return nil, err
	}
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) // Where there is no flock, no lock is ever taken for stale.
	_ = file.Chmod(lockMode)                                  // The umask may have cut it. Some file systems have no modes.
	l := &lockFile{f, name, file}
	if _, err := file.WriteString(content); err != nil {
		l.release()
		return nil, err
	}
	return l, nil
}

// breakStaleLock removes a lock that a killed paddock left, and reports whether it did.
func (f *folder) breakStaleLock(name string) bool {
	file, st, err := f.open(name, unix.O_RDONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	return st.Mode&0o777 == lockMode && unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && f.remove(name) == nil
}

// release gives the lock up, unless it has been committed.
func (l *lockFile) release() {
	if l.file != nil {
		_ = l.in.remove(l.name + ".lock") // The next look finds it stale.
		l.file.Close()
		l.file = nil
	}
}

// commit puts the content in place. The file keeps its permissions, and a new one gets those of its directory.
func (l *lockFile) commit(executable bool) error {
	st, err := l.in.stat(l.name)
	if err != nil || !isFileStat(st) {
		if st, err = l.in.stat(path.Dir(l.name)); err != nil {
			return err
		}
	}
	mode := os.FileMode(st.Mode&0o664 | 0o600)
	if executable {
		mode |= mode & 0o444 >> 2
	}
	if err := l.in.rename(l.name+".lock", l.in, l.name); err != nil {
		return err
	}
	file := l.file
	l.file = nil
	_ = file.Chmod(mode) // Some file systems have no modes.
	return file.Close()
}

// write replaces a file under its lock.
func (f *folder) write(name, content string) error {
	return f.writeIf(name, content, func() bool { return true })
}

// writeIf replaces a file under its lock, if unchanged then still holds.
func (f *folder) writeIf(name, content string, unchanged func() bool) error {
	l, err := f.lock(name, content)
	if err != nil {
		return err
	}
	defer l.release()
	if !unchanged() {
		return f.wrap(name, errBusy)
	}
	return l.commit(false)
}

// edit replaces a text file with what change makes of it. It writes nothing if that is the same.
func (f *folder) edit(name string, change func(string) string) error {
	before, err := f.text(name, maxConfigSize)
	if err != nil {
		return err
	}
	after := change(before)
	if after == before {
		return nil
	}
	return f.writeIf(name, after, func() bool {
		now, err := f.text(name, maxConfigSize)
		return err == nil && now == before
	})
}

// create makes a file whole or not at all, from what fill writes. Git's own pruning knows the temporary name.
func (f *folder) create(name string, mode uint32, fill func(io.Writer) error) error {
	temporary := path.Join(path.Dir(name), "tmp_obj_"+rand.Text())
	file, _, err := f.open(temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode)
	if err != nil {
		return err
	}
	err = errors.Join(fill(file), file.Close())
	if err == nil {
		err = f.rename(temporary, f, name)
	}
	if err != nil {
		_ = f.remove(temporary) // The first error says more.
	}
	return err
}

// copyFile copies a regular file to another folder, under the same name. It does nothing if the file has gone.
func (f *folder) copyFile(name string, to *folder) error {
	file, st, err := f.open(name, unix.O_RDONLY, 0)
	if isAbsent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	return to.create(name, uint32(os.FileMode(st.Mode).Perm()), func(w io.Writer) error {
		_, err := io.Copy(w, io.LimitReader(file, st.Size))
		return err
	})
}

// copyTree copies what is below a directory to the same place in another folder. It leaves out locks.
func (f *folder) copyTree(name string, to *folder) error {
	return f.walk(name, func(name string, st *unix.Stat_t) error {
		switch {
		case isDirStat(st):
			return to.mkdir(name)
		case isFileStat(st) && !strings.HasSuffix(name, ".lock"):
			return f.copyFile(name, to)
		case isLinkStat(st) && !to.has(name):
			target, err := f.readlink(name)
			if err != nil {
				return err
			}
			return to.symlink(target, name)
		}
		return nil
	})
}

// moveTree moves a directory to a name that is free, also on another file system.
func (f *folder) moveTree(name string, to *folder, newName string) error {
	if to.has(newName) {
		return to.wrap(newName, unix.EEXIST)
	}
	err := f.rename(name, to, newName)
	if !errors.Is(err, unix.EXDEV) {
		return err
	}
	source, err := f.sub(name, false)
	if err != nil {
		return err
	}
	defer source.close()
	partial := newName + ".tmp"
	target, err := to.sub(partial, true)
	if err != nil {
		return err
	}
	defer target.close()
	if err := source.copyTree(".", target); err != nil {
		return errors.Join(err, to.removeAll(partial))
	}
	if err := to.rename(partial, to, newName); err != nil {
		return err
	}
	return f.removeAll(name)
}
