package rootfs

import (
	"crypto/rand"
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// These bound a directory that is renamed by copying, during which every other rename in the sandbox waits.
const (
	maxRelinkEntries = 4096
	maxRelinkBytes   = 64 << 20
)

// renameInLoan renames a directory within one overlay. The kernel answers EXDEV if the lower layer has a part of it.
// A small one is then built anew from hard links, for which the overlay copies each file up, and the old one is removed.
func renameInLoan(from, to entry, flags uint) error {
	err := from.rename(to, flags)
	if !errors.Is(err, unix.EXDEV) || flags&unix.RENAME_EXCHANGE != 0 {
		return err
	}
	members, err := listMembers(from)
	if err != nil {
		return unix.EXDEV
	}
	// The new tree is made under another name, so that the last step is a rename with all of the kernel's checks.
	draft := entry{to.dir, ".paddock-" + rand.Text()}
	if err = linkMembers(from, draft, members); err != nil {
		err = unix.EXDEV
	} else {
		err = draft.rename(to, flags)
	}
	if err != nil {
		removeMembers(draft, members)
		return err
	}
	removeMembers(from, members)
	return nil
}

// A member is a directory that is being renamed, with the path ".", or something in it.
type member struct {
	path string
	stat unix.Statx_t
}

// at calls f with the entry at a relative path below e, which it reaches through no link.
func (e entry) at(relative string, f func(entry) error) error {
	full := path.Join(e.name, relative)
	dir, err := e.dir.open(path.Dir(full))
	if err != nil {
		return err
	}
	defer dir.close()
	return f(entry{dir, path.Base(full)})
}

// listMembers lists a tree, parents first. It fails for one that is too large, or that could not be emptied afterwards.
func listMembers(top entry) ([]member, error) {
	members := []member{{path: "."}}
	var size uint64
	for i := 0; i < len(members); i++ {
		var names []string
		err := top.at(members[i].path, func(e entry) (err error) {
			if members[i].stat, err = e.stat(); err != nil || !isDir(members[i].stat) {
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
		size += members[i].stat.Size
		for _, name := range names {
			members = append(members, member{path: path.Join(members[i].path, name)})
		}
		if len(members) > maxRelinkEntries || size > maxRelinkBytes {
			return nil, unix.EFBIG
		}
	}
	return members, nil
}

func linkMembers(from, to entry, members []member) error {
	for _, m := range members {
		err := to.at(m.path, func(target entry) error {
			if isDir(m.stat) {
				return target.makeDir(uint32(m.stat.Mode &^ unix.S_IFMT))
			}
			return from.at(m.path, func(source entry) error {
				return unix.Linkat(int(source.dir), source.name, int(target.dir), target.name, 0)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// makeDir makes a directory with exactly that mode, whatever the umask.
func (e entry) makeDir(mode uint32) error {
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

// removeMembers removes what it can of those that were listed. What a command has added since stays, with its directories.
func removeMembers(top entry, members []member) {
	for _, m := range slices.Backward(members) {
		flags := 0
		if isDir(m.stat) {
			flags = unix.AT_REMOVEDIR
		}
		_ = top.at(m.path, func(e entry) error { return unix.Unlinkat(int(e.dir), e.name, flags) })
	}
}
