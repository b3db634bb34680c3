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

// maxLinks is the kernel's limit on the number of symlinks in one path.
const maxLinks = 40

// A location describes what is at a path inside the sandbox.
type location struct {
	path string
	// mount is the innermost mount that contains the path. Its Kind is empty if there is none.
	mount layout.Mount
	// guard is the strongest guard that covers the path or one of its parents.
	guard layout.Guard
	// exists and link, which is a symlink's target, are known only for files that come from the host.
	exists bool
	link   string
}

// resolveInside resolves an absolute path as a program in the sandbox would. The host's resolvers cannot do this,
// because each element must be looked up in the sandbox's mounts, which exist only as a plan.
func resolveInside(mounts []layout.Mount, path string) (location, error) {
	current := locate(mounts, "/")
	remaining := strings.Split(path, "/")
	links := 0
	for len(remaining) > 0 {
		next := locate(mounts, filepath.Join(current.path, remaining[0]))
		remaining = remaining[1:]
		if next.link == "" {
			current = next
			continue
		}
		links++
		if links > maxLinks {
			return location{}, msg.WithHint(errors.New("that path leads through too many links"), "look for a link that leads to itself")
		}
		remaining = append(strings.Split(next.link, "/"), remaining...)
		if filepath.IsAbs(next.link) {
			current = locate(mounts, "/")
		}
	}
	return current, nil
}

// locate describes what is at path, without following a symlink there. None of the path's parents may be a symlink.
func locate(mounts []layout.Mount, path string) location {
	found := location{path: path}
	for _, m := range mounts {
		if host.Within(m.Target, path) && len(m.Target) >= len(found.mount.Target) {
			found.mount = m
		}
	}
	for _, cover := range found.mount.Covers {
		at := filepath.Join(found.mount.Target, cover.Path)
		if cover.Guard != layout.Pin && found.guard != layout.Mask && host.Within(at, path) {
			found.guard = cover.Guard
		}
	}
	switch {
	case found.mount.Kind == layout.Symlink:
		found.link = found.mount.Source
	case path == found.mount.Target:
		found.exists = true
	case found.mount.Kind == layout.Bind && found.guard != layout.Mask:
		found.exists, found.link = statInMount(found.mount.Source, strings.TrimPrefix(path, found.mount.Target+"/"))
	}
	return found
}

// statInMount reports whether name exists below the host directory dir, and returns its target if it is a symlink.
func statInMount(dir, name string) (exists bool, link string) {
	root, err := os.OpenRoot(dir + "/.") // The suffix makes the open fail on a FIFO, where it would otherwise block.
	if err != nil {
		return false, ""
	}
	defer root.Close()
	link, _ = root.Readlink(name)
	_, err = root.Lstat(name)
	return err == nil || errors.Is(err, fs.ErrPermission), link
}
