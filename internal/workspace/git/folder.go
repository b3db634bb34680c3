package git

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// maxFolderNames bounds the names in one directory, and the refs in one repository.
	maxFolderNames = 2_000_000
	// maxFolderDepth bounds how deep any walk goes.
	maxFolderDepth = 64
	// maxLineFile bounds a file of one line, such as a ref or a .git file.
	maxLineFile = 8 << 10
)

// A folder is an open directory. Its methods take slash paths below it, and follow no link in them.
type folder struct {
	fd   int
	path string
}

func openFolder(dir string) (*folder, error) {
	fd, err := safefs.OpenRealFD(dir)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	return &folder{fd, dir}, nil
}

// close does nothing to a nil folder.
func (f *folder) close() {
	if f != nil {
		unix.Close(f.fd)
	}
}

// isAbsent reports whether an error says that a path leads to nothing, or only through a file or a link.
func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func isDirStat(st *unix.Stat_t) bool  { return st.Mode&unix.S_IFMT == unix.S_IFDIR }
func isFileStat(st *unix.Stat_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFREG }
func isLinkStat(st *unix.Stat_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFLNK }

func (f *folder) wrap(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

// sub opens a directory, and with create makes it and its parents.
func (f *folder) sub(name string, create bool) (*folder, error) {
	var fd int
	var err error
	if create || name == ".." || strings.Contains(name, "/") {
		fd, err = safefs.WalkAt(f.fd, name, create)
	} else {
		fd, err = safefs.OpenAt(f.fd, name, safefs.DirFlags, 0)
	}
	if err != nil {
		return nil, f.wrap(name, err)
	}
	return &folder{fd, path.Join(f.path, name)}, nil
}

func (f *folder) mkdir(name string) error {
	dir, err := f.sub(name, true)
	dir.close()
	return err
}

// at calls do with the directory that holds name, and the last part of name.
func (f *folder) at(name string, create bool, do func(dir int, base string) error) error {
	parent, base := path.Split(name)
	if base == ".." {
		return f.wrap(name, fs.ErrInvalid)
	}
	if parent == "" {
		return f.wrap(name, do(f.fd, base))
	}
	dir, err := f.sub(strings.TrimSuffix(parent, "/"), create)
	if err != nil {
		return err
	}
	defer dir.close()
	return f.wrap(name, do(dir.fd, base))
}

func (f *folder) stat(name string) (*unix.Stat_t, error) {
	st := new(unix.Stat_t)
	return st, f.at(name, false, func(dir int, base string) error {
		return unix.Fstatat(dir, base, st, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// has, hasDir and hasFile report false for a nil folder.
func (f *folder) has(name string) bool {
	return f.is(name, func(*unix.Stat_t) bool { return true })
}
func (f *folder) hasDir(name string) bool  { return f.is(name, isDirStat) }
func (f *folder) hasFile(name string) bool { return f.is(name, isFileStat) }

func (f *folder) is(name string, test func(*unix.Stat_t) bool) bool {
	if f == nil {
		return false
	}
	st, err := f.stat(name)
	return err == nil && test(st)
}

// open opens a regular file, and does not wait on a FIFO. With O_CREAT it makes the parents too.
func (f *folder) open(name string, flags int, mode uint32) (file *os.File, st *unix.Stat_t, err error) {
	st = new(unix.Stat_t)
	err = f.at(name, flags&unix.O_CREAT != 0, func(dir int, base string) error {
		fd, err := safefs.OpenAt(dir, base, flags|unix.O_NONBLOCK, mode)
		if errors.Is(err, unix.ELOOP) {
			return safefs.ErrIrregular
		} else if err != nil {
			return err
		}
		if unix.Fstat(fd, st) != nil || !isFileStat(st) {
			unix.Close(fd)
			return safefs.ErrIrregular
		}
		file = os.NewFile(uintptr(fd), name)
		return nil
	})
	return file, st, err
}

// readStat returns the content of a regular file of at most limit bytes, and its stat from before it was read.
func (f *folder) readStat(name string, limit int64) ([]byte, *unix.Stat_t, error) {
	file, st, err := f.open(name, unix.O_RDONLY, 0)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	if st.Size > limit {
		return nil, nil, f.wrap(name, safefs.ErrTooLarge)
	}
	data := make([]byte, st.Size)
	_, err = io.ReadFull(file, data)
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		err = errBusy
	}
	return data, st, f.wrap(name, err)
}

// text returns the content of a file, which is empty if there is none.
func (f *folder) text(name string, limit int64) (string, error) {
	data, _, err := f.readStat(name, limit)
	if isAbsent(err) {
		return "", nil
	}
	return string(data), err
}

// line returns the content of a file of one line, or "" if that cannot be read.
func (f *folder) line(name string) string {
	if f == nil {
		return ""
	}
	content, _ := f.text(name, maxLineFile)
	return strings.TrimRight(content, " \t\r\n")
}

func (f *folder) readlink(name string) (target string, err error) {
	err = f.at(name, false, func(dir int, base string) error {
		buffer := make([]byte, maxLineFile)
		n, err := unix.Readlinkat(dir, base, buffer)
		target = string(buffer[:max(n, 0)])
		return err
	})
	return target, err
}

// list returns the sorted names in a directory, and none if it is absent or the folder is nil.
func (f *folder) list(name string) ([]string, error) {
	if f == nil {
		return nil, nil
	}
	dir, err := f.sub(name, false)
	if isAbsent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.close()
	return dir.names()
}

// names lists a folder that has not been listed before.
func (f *folder) names() ([]string, error) {
	var names []string
	var buffer [8 << 10]byte
	for len(names) <= maxFolderNames {
		n, err := unix.ReadDirent(f.fd, buffer[:])
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return nil, f.wrap(path.Base(f.path), err)
		} else if n == 0 {
			slices.Sort(names)
			return names, nil
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
	return nil, f.wrap(path.Base(f.path), safefs.ErrTooLarge)
}

// walk calls visit for everything below a directory, parents first, with its path from f. It stops at an error,
// but fs.SkipDir only passes over what is below that name.
func (f *folder) walk(name string, visit func(name string, st *unix.Stat_t) error) error {
	if strings.Count(name, "/") > maxFolderDepth {
		return f.wrap(name, errors.New("nested too deeply"))
	}
	dir, err := f.sub(name, false)
	if isAbsent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.close()
	names, err := dir.names()
	if err != nil {
		return err
	}
	for _, base := range names {
		st, err := dir.stat(base)
		if isAbsent(err) {
			continue
		}
		if err == nil {
			err = visit(path.Join(name, base), st)
		}
		if err == nil && isDirStat(st) {
			err = f.walk(path.Join(name, base), visit)
		}
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}

// remove removes a file or a link, if it is there.
func (f *folder) remove(name string) error {
	err := f.at(name, false, func(dir int, base string) error { return unix.Unlinkat(dir, base, 0) })
	if isAbsent(err) {
		return nil
	}
	return err
}

// removeEmpty removes a directory if it is empty.
func (f *folder) removeEmpty(name string) {
	_ = f.at(name, false, func(dir int, base string) error { return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR) })
}

// removeEmptyTree removes a directory that holds nothing but directories.
func (f *folder) removeEmptyTree(name string) {
	if !f.hasDir(name) {
		return
	}
	dirs := []string{name}
	_ = f.walk(name, func(name string, _ *unix.Stat_t) error { // What is left shows when the name is used.
		dirs = append(dirs, name)
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		f.removeEmpty(dir)
	}
}

func (f *folder) removeAll(name string) error {
	if !f.hasDir(name) {
		return f.remove(name)
	}
	err := f.walk(name, func(name string, st *unix.Stat_t) error {
		if isDirStat(st) {
			return nil
		}
		return f.remove(name)
	})
	f.removeEmptyTree(name)
	if err == nil && f.has(name) {
		return f.wrap(name, errBusy)
	}
	return err
}

// rename moves name to newName in another folder, and makes the parents of that.
func (f *folder) rename(name string, to *folder, newName string) error {
	return f.at(name, false, func(from int, base string) error {
		return to.at(newName, true, func(dir int, newBase string) error { return unix.Renameat(from, base, dir, newBase) })
	})
}

func (f *folder) symlink(target, name string) error {
	return f.at(name, true, func(dir int, base string) error { return unix.Symlinkat(target, dir, base) })
}

func (f *folder) appendTo(name, content string) error {
	file, _, err := f.open(name, unix.O_WRONLY|unix.O_APPEND|unix.O_CREAT, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Close())
}
