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

// createAtomic creates a file atomically from what fill writes. The temporary file has a name that `git prune` cleans
// up.
func (d *dirHandle) createAtomic(name string, mode uint32, fill func(io.Writer) error) error {
	temporary := path.Join(path.Dir(name), "tmp_obj_"+rand.Text())
	file, _, err := d.open(temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode)
	if err != nil {
		return err
	}
	err = errors.Join(fill(file), file.Close())
	if err == nil {
		err = d.rename(temporary, d, name)
	}
	if err != nil {
		_ = d.remove(temporary) // The first error is the one to report.
	}
	return err
}

// copyFile copies a regular file to the same path below another handle. It does nothing if the file is missing.
func (d *dirHandle) copyFile(name string, to *dirHandle) error {
	file, st, err := d.open(name, unix.O_RDONLY, 0)
	if isAbsent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	return to.createAtomic(name, uint32(os.FileMode(st.Mode).Perm()), func(w io.Writer) error {
		_, err := io.Copy(w, io.LimitReader(file, st.Size))
		return err
	})
}

// copyTree copies the content of a directory to the same path below another handle. It skips lock files.
func (d *dirHandle) copyTree(name string, to *dirHandle) error {
	return d.walk(name, func(name string, st *unix.Stat_t) error {
		switch {
		case isDirStat(st):
			return to.mkdir(name)
		case isFileStat(st) && !strings.HasSuffix(name, ".lock"):
			return d.copyFile(name, to)
		case isLinkStat(st) && !to.has(name):
			target, err := d.readlink(name)
			if err != nil {
				return err
			}
			return to.symlink(target, name)
		}
		return nil
	})
}

// moveTree moves a directory to a name that does not exist yet. Across file systems it copies and then removes.
func (d *dirHandle) moveTree(name string, to *dirHandle, newName string) error {
	if to.has(newName) {
		return errorAt(newName, unix.EEXIST)
	}
	err := d.rename(name, to, newName)
	if !errors.Is(err, unix.EXDEV) {
		return err
	}
	source, err := d.openSubdir(name)
	if err != nil {
		return err
	}
	defer source.close()
	partial := newName + ".tmp"
	target, err := to.makeSubdir(partial)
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
	return d.removeAll(name)
}
