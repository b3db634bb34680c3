package rootfs

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Found is what is at a path.
type Found struct {
	Type     uint32 // one of the S_IF constants
	Dev, Ino uint64
	Link     string // what a link says
}

// Look describes what is at an absolute path. A link there is described as it is; one on the way is an error.
func Look(path string) (Found, error) {
	n, err := openPath(path)
	if err != nil {
		return Found{}, err
	}
	defer n.close()
	return n.describe()
}

func openPath(path string) (node, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	return node(fd), err
}

func (n node) describe() (Found, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(n), &stat); err != nil {
		return Found{}, err
	}
	found := Found{Type: stat.Mode & unix.S_IFMT, Dev: stat.Dev, Ino: stat.Ino}
	if found.Type == unix.S_IFLNK {
		text := make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(int(n), "", text)
		if err != nil {
			return Found{}, err
		}
		found.Link = string(text[:size])
	}
	return found, nil
}

// MakeRoom prepares the source of a private Bind, from outside, for another program to place m in it: it makes
// m's link, or a directory or a file to mount on. m's target is as if that source were the root.
func MakeRoom(source string, m layout.Mount, dir bool) error {
	root, err := openHost(source)
	if err != nil {
		return err
	}
	defer root.close()
	t := &Tree{root: root, placed: []layout.Mount{{Kind: layout.Bind, Source: source, Target: "/", Private: true}}}
	if m.Kind == layout.Symlink {
		return t.symlink(m.Target, m.Source)
	}
	return t.create(m.Target, func(parent node, name string) error { return makeEmpty(parent, name, dir) }, func(found node) bool {
		kind, err := found.kind()
		return err == nil && kind != unix.S_IFLNK && (kind == unix.S_IFDIR) == dir
	})
}

// NoPlace is the error for an entry whose target would have to be made in the host's directory that holder shows.
func NoPlace(holder layout.Mount) error {
	return msg.WithHint(fmt.Errorf("%s, which is the host's %s, has no such place for it", holder.Target, holder.Source),
		"make an empty file or directory there first, or choose another path")
}
