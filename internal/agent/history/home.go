package history

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A file is a regular file in a home.
type file struct {
	path string
	stamp
}

var errLink = errors.New("a link or a file is in the way")

// openSubdir opens a directory in parent, and refuses a link. os.Root alone would follow a link that stays inside the
// home, and that could lead to the agent's credentials.
func openSubdir(parent *os.Root, name string) (*os.Root, error) {
	want, err := parent.Lstat(name)
	if err != nil {
		return nil, err
	}
	if !want.IsDir() {
		return nil, errLink
	}
	dir, err := parent.OpenRoot(name + "/.") // With the suffix, opening a FIFO fails and does not block.
	if err != nil {
		return nil, err
	}
	if got, err := dir.Stat("."); err != nil || !os.SameFile(want, got) {
		dir.Close()
		return nil, errLink
	}
	return dir, nil
}

// withParentDir opens the directory that contains name without following links, and calls use with it and the last
// component of name. If create is set, it creates missing directories.
func withParentDir(dir *os.Root, name string, create bool, use func(dir *os.Root, base string) error) error {
	first, rest, nested := strings.Cut(name, "/")
	if !nested {
		return use(dir, name)
	}
	if create {
		_ = dir.Mkdir(first, 0o700) // If this fails, openSubdir reports it.
	}
	below, err := openSubdir(dir, first)
	if err != nil {
		return err
	}
	defer below.Close()
	return withParentDir(below, rest, create, use)
}

// statRegular is Lstat, but fails unless the name is a regular file with no other hard link.
func statRegular(dir *os.Root, base string) (fs.FileInfo, error) {
	info, err := dir.Lstat(base)
	if err == nil && (!info.Mode().IsRegular() || info.Sys().(*syscall.Stat_t).Nlink != 1) {
		err = safefs.ErrIrregular
	}
	return info, err
}

func statFile(home *os.Root, name string) (f file, err error) {
	err = withParentDir(home, name, false, func(dir *os.Root, base string) error {
		info, err := statRegular(dir, base)
		if err == nil {
			f = file{name, stampOf(info)}
		}
		return err
	})
	return f, err
}

func removeFile(home *os.Root, name string) error {
	return withParentDir(home, name, false, (*os.Root).Remove)
}

// openFile opens an existing regular file in a home. It fails if the file is replaced between the check and the open.
func openFile(home *os.Root, name string, flag int) (f *os.File, err error) {
	err = withParentDir(home, name, false, func(dir *os.Root, base string) error {
		want, err := statRegular(dir, base)
		if err != nil {
			return err
		}
		if f, err = dir.OpenFile(base, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0); err != nil {
			return err
		}
		if got, err := f.Stat(); err != nil || !got.Mode().IsRegular() || !os.SameFile(want, got) {
			f.Close()
			return errLink
		}
		return nil
	})
	return f, err
}

// readFile returns the first f.Size bytes of f, which is all that it held when it was listed.
func readFile(home *os.Root, f file) ([]byte, error) {
	if f.Size > maxFileSize {
		return nil, safefs.ErrTooLarge
	}
	r, err := openFile(home, f.path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	content := make([]byte, f.Size)
	_, err = io.ReadFull(r, content)
	return content, err
}

// appendFile appends to a file in place, because an agent may have it open.
func appendFile(home *os.Root, name string, more []byte) error {
	w, err := openFile(home, name, os.O_WRONLY|os.O_APPEND)
	if err != nil {
		return err
	}
	_, err = w.Write(more)
	return errors.Join(err, w.Close())
}

// writeFile replaces a file atomically. It does not sync, because the source still has the original.
func writeFile(home *os.Root, name string, content []byte) error {
	return withParentDir(home, name, true, func(dir *os.Root, base string) error {
		temp := ".new-" + rand.Text()
		w, err := dir.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = w.Write(content)
		if err = errors.Join(err, w.Close()); err == nil {
			err = dir.Rename(temp, base)
		}
		if err != nil {
			_ = dir.Remove(temp) // the first error is the one to report
		}
		return err
	})
}

func setModTime(home *os.Root, name string, nanoseconds int64) error {
	return withParentDir(home, name, false, func(dir *os.Root, base string) error {
		return dir.Chtimes(base, time.Time{}, time.Unix(0, nanoseconds))
	})
}

// glob lists the regular files below dir that match a pattern, which is split into its components. It decrements *names
// for each name that it examines, and finds no more once that is used up. A wildcard matches no hidden file.
func glob(dir *os.Root, prefix string, pattern []string, names *int) (found []file) {
	candidates := pattern[:1]
	if strings.Contains(pattern[0], "*") {
		list, err := dir.Open(".")
		if err != nil {
			return nil
		}
		candidates, _ = list.Readdirnames(max(*names, 1)) // Files that cannot be listed are not imported.
		list.Close()
	}
	for _, name := range candidates {
		*names--
		match, _ := path.Match(pattern[0], name)
		if *names < 0 || !match || !utf8.ValidString(name) {
			continue
		}
		if name[0] == '.' && name != pattern[0] {
			continue
		}
		if len(pattern) == 1 {
			if info, err := statRegular(dir, name); err == nil {
				found = append(found, file{prefix + name, stampOf(info)})
			}
		} else if below, err := openSubdir(dir, name); err == nil {
			found = append(found, glob(below, prefix+name+"/", pattern[1:], names)...)
			below.Close()
		}
	}
	return found
}
