package store

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"golang.org/x/sys/unix"
)

// A sandbox made these trees, so they may hold links, closed directories and any depth.
const (
	// maxDepth bounds the directories that are open at once.
	maxDepth = 64
	// batch is how many names are read at a time.
	batch = 1024
)

// descend opens a directory, never a link, having given its owner every right to it. It returns nil for anything else.
func descend(parent *os.Root, name string) (*os.Root, error) {
	info, err := parent.Lstat(name)
	if err != nil || !info.IsDir() {
		return nil, absentIsFine(err)
	}
	if info.Mode().Perm()&0o700 != 0o700 {
		if err := parent.Chmod(name, info.Mode().Perm()|0o700); err != nil {
			return nil, err
		}
	}
	return parent.OpenRoot(name)
}

// eachName calls visit for the names in a directory. visit may take its name away.
func eachName(root *os.Root, visit func(name string) error) error {
	dir, err := root.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(batch)
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func rename(from *os.Root, name string, to *os.Root, newName string) error {
	source, err := from.Open(".")
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := to.Open(".")
	if err != nil {
		return err
	}
	defer target.Close()
	if err := unix.Renameat(int(source.Fd()), name, int(target.Fd()), newName); err != nil {
		return &fs.PathError{Op: "move", Path: path.Join(from.Name(), name), Err: err}
	}
	return nil
}

// moveMatching moves the files and directories below from that match a pattern, given part by part, to the same places below to.
func moveMatching(from, to string, pattern []string) error {
	source, err := os.OpenRoot(from)
	if err != nil {
		return absentIsFine(err)
	}
	defer source.Close()
	return search(source, pattern, func() (*os.Root, error) {
		if err := os.MkdirAll(to, 0o700); err != nil {
			return nil, err
		}
		return os.OpenRoot(to)
	})
}

// search calls target, which makes and opens the other side's directory, only when there is something to move.
func search(from *os.Root, pattern []string, target func() (*os.Root, error)) error {
	return eachName(from, func(name string) error {
		if match, _ := path.Match(pattern[0], name); !match {
			return nil
		}
		if len(pattern) == 1 {
			if info, err := from.Lstat(name); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
				return err
			}
			to, err := target()
			if err != nil {
				return err
			}
			defer to.Close()
			return merge(from, to, name, maxDepth)
		}
		below, err := descend(from, name)
		if below == nil {
			return err
		}
		defer below.Close()
		return search(below, pattern[1:], func() (*os.Root, error) {
			parent, err := target()
			if err != nil {
				return nil, err
			}
			defer parent.Close()
			if err := parent.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
				return nil, err
			}
			return parent.OpenRoot(name)
		})
	})
}

// merge moves name and overwrites nothing: two directories are joined, and of any other two the newcomer gets a longer name.
func merge(from, to *os.Root, name string, depth int) error {
	source, err := descend(from, name) // only a writable directory can be moved
	if err != nil {
		return err
	} else if source != nil {
		defer source.Close()
	}
	if _, err := to.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		return rename(from, name, to, name)
	}
	target, err := descend(to, name)
	if err != nil {
		return err
	} else if target != nil {
		defer target.Close()
	}
	if source == nil || target == nil || depth == 0 {
		const maxStem = 200
		return rename(from, name, to, name[:min(len(name), maxStem)]+".kept-"+rand.Text()[:8])
	}
	if err := eachName(source, func(name string) error { return merge(source, target, name, depth-1) }); err != nil {
		return err
	}
	return from.Remove(name)
}

// removeTree is os.RemoveAll for read-only directories too, such as those of Go's module cache.
func removeTree(dir string) error {
	top, err := os.OpenRoot(dir)
	if err != nil {
		return absentIsFine(err)
	}
	defer top.Close()
	for again := true; again; {
		again = false
		if err := empty(top, maxDepth, func(from *os.Root, name string) error {
			again = true
			return rename(from, name, top, rand.Text())
		}); err != nil {
			return err
		}
	}
	return absentIsFine(os.Remove(dir))
}

// empty hands the directories that lie deeper than depth to lift, which takes them out of the way.
func empty(dir *os.Root, depth int, lift func(*os.Root, string) error) error {
	return absentIsFine(eachName(dir, func(name string) error {
		if err := absentIsFine(dir.Remove(name)); !errors.Is(err, syscall.ENOTEMPTY) && !errors.Is(err, syscall.EEXIST) {
			return err
		}
		below, err := descend(dir, name)
		if below == nil {
			return err
		}
		defer below.Close()
		if depth == 0 {
			return lift(dir, name)
		} else if err := empty(below, depth-1, lift); err != nil {
			return err
		}
		return absentIsFine(dir.Remove(name))
	}))
}
