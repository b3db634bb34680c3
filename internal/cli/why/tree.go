package why

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// maxLinks is the kernel's limit for one path.
const maxLinks = 40

// A place is where a path leads inside the sandbox.
type place struct {
	path string
	// mount is the innermost that holds the path. It has no Kind if none does.
	mount layout.Mount
	// guard is the strongest cover on the path or above it.
	guard layout.Guard
	// exists and link are known for what comes from the host.
	exists bool
	link   string
}

// follow resolves an absolute path as a program inside would.
func follow(mounts []layout.Mount, path string) (place, error) {
	at, links := locate(mounts, "/"), 0
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		next := locate(mounts, filepath.Join(at.path, rest[0]))
		if rest = rest[1:]; next.link == "" {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return place{}, msg.WithHint(errors.New("that path leads through too many links"), "look for a link that leads to itself")
		}
		if rest = append(strings.Split(next.link, "/"), rest...); filepath.IsAbs(next.link) {
			at = locate(mounts, "/")
		}
	}
	return at, nil
}

// locate takes a path with no link among its parents.
func locate(mounts []layout.Mount, path string) place {
	p := place{path: path}
	for _, m := range mounts {
		if host.Within(m.Target, path) && len(m.Target) >= len(p.mount.Target) {
			p.mount = m
		}
	}
	for _, cover := range p.mount.Covers {
		at := filepath.Join(p.mount.Target, cover.Path)
		if cover.Guard != layout.Pin && p.guard != layout.Mask && host.Within(at, path) {
			p.guard = cover.Guard
		}
	}
	switch {
	case p.mount.Kind == layout.Symlink:
		p.link = p.mount.Source
	case path == p.mount.Target:
		p.exists = true
	case p.mount.Kind == layout.Bind && p.guard != layout.Mask:
		p.exists, p.link = look(p.mount.Source, strings.TrimPrefix(path, p.mount.Target+"/"))
	}
	return p
}

func look(dir, name string) (exists bool, link string) {
	root, err := os.OpenRoot(dir + "/.") // the suffix fails on a FIFO, where the open would block
	if err != nil {
		return false, ""
	}
	defer root.Close()
	link, _ = root.Readlink(name)
	_, err = root.Lstat(name)
	return err == nil || errors.Is(err, fs.ErrPermission), link
}
