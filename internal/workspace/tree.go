package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/regular"
)

const (
	// maxFile bounds a config file, or any other that is read whole.
	maxFile = 4 << 20
	// maxLinks and maxPath are the kernel's own limits on a path.
	maxLinks = 40
	maxPath  = 4096
)

// A tree is a directory that the sandbox can write.
type tree struct {
	path   string
	root   *os.Root
	covers map[string]layout.Guard
	// recent is the directory at recentName. A scan goes from sibling to sibling, and a Root opens every parent each time.
	recent     *os.Root
	recentName string
	// parent is the same for listings.
	parent     *os.File
	parentName string
}

// near returns the closest root to a clean name, and the name within that.
func (t *tree) near(name string) (*os.Root, string) {
	dir, base := filepath.Split(name)
	if dir != "" && dir != t.recentName {
		t.forget()
		// The suffix makes the open fail on a FIFO, where it would block.
		if root, err := t.root.OpenRoot(dir + "."); err == nil {
			t.recent, t.recentName = root, dir
		}
	}
	if dir == "" || t.recent == nil {
		return t.root, name
	}
	return t.recent, base
}

func (t *tree) forget() {
	if t.recent != nil {
		t.recent.Close()
	}
	if t.parent != nil {
		t.parent.Close()
	}
	t.recent, t.recentName, t.parent = nil, "", nil
}

// A node is a file that exists, at a real path. The zero node is one that does not.
type node struct {
	path string
	info fs.FileInfo
}

func (n node) exists() bool { return n.info != nil }
func (n node) isDir() bool  { return n.exists() && n.info.IsDir() }
func (n node) isFile() bool { return n.exists() && n.info.Mode().IsRegular() }

// locate returns the tree that holds a clean path, and the path within it.
// Outside every tree it returns nil and the path itself.
func (p *planner) locate(path string) (*tree, string) {
	for _, t := range p.trees {
		if path == t.path {
			return t, "."
		} else if host.Within(t.path, path) {
			return t, path[len(t.path)+1:]
		}
	}
	return nil, path
}

func (p *planner) writable(path string) bool {
	t, _ := p.locate(path)
	return t != nil
}

// lstat describes a path that has no link among its parents.
func (p *planner) lstat(path string) node {
	if n, ok := p.nodes[path]; ok {
		return n
	}
	t, name := p.locate(path)
	lstat := os.Lstat
	if t != nil {
		if p.sought[path] = true; name != "." {
			p.watch(filepath.Dir(path))
		}
		var root *os.Root
		root, name = t.near(name)
		lstat = root.Lstat
	}
	info, err := lstat(name)
	if errors.Is(err, fs.ErrPermission) && p.reopen(filepath.Dir(path)) {
		info, err = lstat(name)
	}
	var n node
	if err == nil {
		n = node{path, info}
	} else if t != nil {
		p.unreadable(filepath.Dir(path), err)
	}
	p.nodes[path] = n
	return n
}

// watch is called before each look into a directory, so that no later change there is missed.
func (p *planner) watch(dir string) {
	if p.final || p.watched[dir] || !p.writable(dir) {
		return
	}
	if p.watched[dir] = true; p.run != nil {
		p.run.watcher.watch(dir)
	}
}

// resolve follows an absolute path as the kernel would. It also covers whatever the sandbox
// could swap to make that path lead elsewhere: each link on the way, and each directory left by "..".
func (p *planner) resolve(path string) node {
	at, links := "/", 0
	if t, rest := p.locate(path); t != nil {
		at, path = t.path, rest
	}
	for path != "" && p.step() {
		var name string
		name, path, _ = strings.Cut(path, "/")
		if name == ".." {
			p.cover(at, layout.Pin)
		}
		next := filepath.Join(at, name)
		n := p.lstat(next)
		if !n.exists() {
			if p.writable(next) && !p.lenient {
				p.absent[next] = true
			}
			return node{}
		}
		if n.info.Mode()&fs.ModeSymlink == 0 {
			at = next
			continue
		}
		if !p.hold(n) {
			return node{}
		}
		target, err := p.readlink(next)
		if links++; err != nil || links > maxLinks {
			return node{}
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		path = target + "/" + path
	}
	return p.lstat(at)
}

func (p *planner) readlink(path string) (string, error) {
	if t, name := p.locate(path); t != nil {
		return t.root.Readlink(name)
	}
	return os.Readlink(path)
}

func (p *planner) openFile(path string, flag int, perm fs.FileMode) (*os.File, error) {
	if t, name := p.locate(path); t != nil {
		return t.root.OpenFile(name, flag, perm)
	}
	return os.OpenFile(path, flag, perm)
}

// read returns the content of a file that decides what is guarded, or "" if n is not a file.
func (p *planner) read(n node) string {
	if !n.isFile() || !p.step() {
		return ""
	}
	data, err := regular.Read(p.openFile, n.path, maxFile)
	if p.bytesRead += len(data); p.bytesRead > maxBytesRead {
		err = regular.ErrTooLarge
	}
	// git, run by the same user, cannot read someone else's closed file either.
	if err != nil && (!errors.Is(err, fs.ErrPermission) || p.owns(n)) {
		p.fail(n.path, err)
		return ""
	}
	return string(data)
}

// unreadable deals with a directory in a tree that could not be searched.
// A sandbox can close a directory to hide a secret from the scan, and open it again once it runs.
func (p *planner) unreadable(dir string, err error) {
	t, name := p.locate(dir)
	switch {
	case t == nil, errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
	case errors.Is(err, fs.ErrPermission) && name != ".":
		if n := p.lstat(dir); n.isDir() && p.run == nil {
			p.cover(dir, layout.Mask)
			if p.owns(n) {
				p.notice("%s is masked, since it cannot be checked for secrets: `chmod u+rx` brings it back", p.show(dir))
			}
		}
	default:
		p.fail(dir, err)
	}
}

func (p *planner) owns(n node) bool {
	st, ok := n.info.Sys().(*syscall.Stat_t)
	return ok && int(st.Uid) == p.host.UID
}
