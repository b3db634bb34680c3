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

// enter opens a directory in parent. An os.Root follows the links that stay in it, which could lead to a login.
func enter(parent *os.Root, name string) (*os.Root, error) {
	want, err := parent.Lstat(name)
	if err != nil {
		return nil, err
	} else if !want.IsDir() {
		return nil, errLink
	}
	dir, err := parent.OpenRoot(name + "/.") // the suffix fails on a FIFO, where the open would block
	if err != nil {
		return nil, err
	}
	if got, err := dir.Stat("."); err != nil || !os.SameFile(want, got) {
		dir.Close()
		return nil, errLink
	}
	return dir, nil
}

// at calls use with the directory that holds name, reached through no link, and made if create is set.
func at(dir *os.Root, name string, create bool, use func(dir *os.Root, base string) error) error {
	first, rest, nested := strings.Cut(name, "/")
	if !nested {
		return use(dir, name)
	}
	if create {
		_ = dir.Mkdir(first, 0o700) // enter says if it is not there
	}
	below, err := enter(dir, first)
	if err != nil {
		return err
	}
	defer below.Close()
	return at(below, rest, create, use)
}

func plain(dir *os.Root, base string) (fs.FileInfo, error) {
	info, err := dir.Lstat(base)
	if err == nil && (!info.Mode().IsRegular() || info.Sys().(*syscall.Stat_t).Nlink != 1) {
		err = safefs.ErrIrregular
	}
	return info, err
}

func look(home *os.Root, name string) (f file, err error) {
	err = at(home, name, false, func(dir *os.Root, base string) error {
		info, err := plain(dir, base)
		if err == nil {
			f = file{name, stampOf(info)}
		}
		return err
	})
	return f, err
}

func remove(home *os.Root, name string) error { return at(home, name, false, (*os.Root).Remove) }

func open(home *os.Root, name string, flag int) (f *os.File, err error) {
	err = at(home, name, false, func(dir *os.Root, base string) error {
		want, err := plain(dir, base)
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

// read returns as much of f as there was when it was looked at.
func read(home *os.Root, f file) ([]byte, error) {
	if f.Size > maxFile {
		return nil, safefs.ErrTooLarge
	}
	r, err := open(home, f.path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	content := make([]byte, f.Size)
	_, err = io.ReadFull(r, content)
	return content, err
}

// extend appends in place, since an agent may have the file open.
func extend(home *os.Root, name string, more []byte) error {
	w, err := open(home, name, os.O_WRONLY|os.O_APPEND)
	if err != nil {
		return err
	}
	_, err = w.Write(more)
	return errors.Join(err, w.Close())
}

// write does not wait for the disk: the lender has the original.
func write(home *os.Root, name string, content []byte) error {
	return at(home, name, true, func(dir *os.Root, base string) error {
		fresh := ".new-" + rand.Text()
		w, err := dir.OpenFile(fresh, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = w.Write(content)
		if err = errors.Join(err, w.Close()); err == nil {
			err = dir.Rename(fresh, base)
		}
		if err != nil {
			_ = dir.Remove(fresh) // the first error is the one to report
		}
		return err
	})
}

func date(home *os.Root, name string, nanoseconds int64) error {
	return at(home, name, false, func(dir *os.Root, base string) error {
		return dir.Chtimes(base, time.Time{}, time.Unix(0, nanoseconds))
	})
}

// find lists the files below dir that match a pattern, part by part, and looks at no more than *names names.
func find(dir *os.Root, prefix string, pattern []string, names *int) (found []file) {
	candidates := pattern[:1]
	if strings.Contains(pattern[0], "*") {
		list, err := dir.Open(".")
		if err != nil {
			return nil
		}
		candidates, _ = list.Readdirnames(max(*names, 1)) // what cannot be listed is not lent
		list.Close()
	}
	for _, name := range candidates {
		*names--
		if match, _ := path.Match(pattern[0], name); *names < 0 || !match || !utf8.ValidString(name) || name[0] == '.' && name != pattern[0] {
			continue
		}
		if len(pattern) == 1 {
			if info, err := plain(dir, name); err == nil {
				found = append(found, file{prefix + name, stampOf(info)})
			}
		} else if below, err := enter(dir, name); err == nil {
			found = append(found, find(below, prefix+name+"/", pattern[1:], names)...)
			below.Close()
		}
	}
	return found
}
