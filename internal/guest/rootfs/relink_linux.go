package rootfs

import (
	"crypto/rand"
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// These constants limit a directory that is renamed by rebuilding it, because every other rename in the sandbox waits
// meanwhile.
const (
	maxRelinkEntries = 4096
	maxRelinkBytes   = 64 << 20
)

// renameInLoan renames a directory within one overlay. The kernel returns EXDEV if part of the directory is in the
// lower layer. A small directory is then rebuilt from hard links, which makes the overlay copy each file up, and the
// old one is removed.
func renameInLoan(from, to dirEntry, flags uint) error {
	err := from.rename(to, flags)
	if !errors.Is(err, unix.EXDEV) || flags&unix.RENAME_EXCHANGE != 0 {
		return err
	}
	subtree, err := listSubtree(from)
	if err != nil {
		return unix.EXDEV
	}
	// The new directory is built under a temporary name, so that the last step is a rename with all of the kernel's
	// checks.
	draft := dirEntry{to.dir, ".paddock-" + rand.Text()}
	if err = linkSubtree(from, draft, subtree); err != nil {
		err = unix.EXDEV
	} else {
		err = draft.rename(to, flags)
	}
	if err != nil {
		removeSubtree(draft, subtree)
		return err
	}
	removeSubtree(from, subtree)
	return nil
}

// A subtreeEntry is a file or directory in the directory that is being renamed. That directory itself has the path ".".
type subtreeEntry struct {
	path string
	stat unix.Statx_t
}

// at calls f with the entry at a relative path below e. It follows no symlink.
func (e dirEntry) at(relative string, f func(dirEntry) error) error {
	full := path.Join(e.name, relative)
	dir, err := e.dir.open(path.Dir(full))
	if err != nil {
		return err
	}
	defer dir.close()
	return f(dirEntry{dir, path.Base(full)})
}

// listSubtree lists top and everything below it, parents first. It fails if there is too much, or if a directory could
// not be emptied afterwards.
func listSubtree(top dirEntry) ([]subtreeEntry, error) {
	subtree := []subtreeEntry{{path: "."}}
	var size uint64
	for i := 0; i < len(subtree); i++ {
		var names []string
		err := top.at(subtree[i].path, func(e dirEntry) (err error) {
			if subtree[i].stat, err = e.stat(); err != nil || !isDir(subtree[i].stat) {
				return err
			}
			if err := unix.Faccessat(int(e.dir), e.name, unix.W_OK, 0); err != nil {
				return err
			}
			names, err = e.dir.firstNames(e.name, maxRelinkEntries)
			return err
		})
		if err != nil {
			return nil, err
		}
		size += subtree[i].stat.Size
		for _, name := range names {
			subtree = append(subtree, subtreeEntry{path: path.Join(subtree[i].path, name)})
		}
		if len(subtree) > maxRelinkEntries || size > maxRelinkBytes {
			return nil, unix.EFBIG
		}
	}
	return subtree, nil
}

// linkSubtree recreates the directories of subtree at to, and hard-links everything else.
func linkSubtree(from, to dirEntry, subtree []subtreeEntry) error {
	for _, item := range subtree {
		err := to.at(item.path, func(target dirEntry) error {
			if isDir(item.stat) {
				return target.makeDir(uint32(item.stat.Mode &^ unix.S_IFMT))
			}
			return from.at(item.path, func(source dirEntry) error {
				return unix.Linkat(int(source.dir), source.name, int(target.dir), target.name, 0)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// makeDir creates a directory with exactly the given mode, regardless of the umask.
func (e dirEntry) makeDir(mode uint32) error {
	if err := unix.Mkdirat(int(e.dir), e.name, 0o700); err != nil {
		return err
	}
	made, err := e.dir.open(e.name + "/.")
	if err != nil {
		return err
	}
	defer made.close()
	return unix.Fchmodat(int(made), ".", mode, 0)
}

// removeSubtree removes as many of the listed entries as it can. Anything that a command has added since stays,
// together with its parent directories.
func removeSubtree(top dirEntry, subtree []subtreeEntry) {
	for _, item := range slices.Backward(subtree) {
		flags := 0
		if isDir(item.stat) {
			flags = unix.AT_REMOVEDIR
		}
		_ = top.at(item.path, func(e dirEntry) error { return unix.Unlinkat(int(e.dir), e.name, flags) })
	}
}
