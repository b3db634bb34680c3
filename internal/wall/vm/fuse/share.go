package fuse

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A share is one directory or file of the host that is served: the sandbox's home, a path that the user shares, or a
// store of git's objects.
type share struct {
	number int
	target string
	fd     int
	root   *node
	rules  *rule
	// covered holds the files that were found under a cover. The guard then follows the file to any other name.
	covered map[identity]guardLevel
}

// Share serves the bind mounts that are not Gated, which leaves out the workspace. It returns the mounts with their
// sources as the guest sees them. Call it once, before any other method.
func (s *Server) Share(mounts []layout.Mount) ([]layout.Mount, error) {
	defer s.lock()()
	var plan []layout.Mount
	for i, mount := range mounts {
		if slices.ContainsFunc(mounts[i+1:], func(later layout.Mount) bool { return later.Target == mount.Target }) {
			// A later mount replaces this one. Serving both would let the guest bypass the later one's guards.
			continue
		}
		if mount.Kind == layout.Bind && !mount.Gated {
			sh, err := s.addShare(mount)
			if err != nil && mount.Optional {
				continue
			}
			if err == nil {
				err = sh.addCovers(slices.Concat(mount.Covers, sh.masksForOvermounts(mount, mounts)))
			}
			if err != nil {
				return nil, fmt.Errorf("sharing %s with the machine: %w", msg.Escape(mount.Source), err)
			}
			mount.Source, mount.Covers = Dir+"/"+strconv.Itoa(sh.number), nil
		}
		plan = append(plan, mount)
	}
	return plan, nil
}

// addShare opens the source of a mount without following symlinks, and adds it as the next share.
func (s *Server) addShare(mount layout.Mount) (*share, error) {
	parent, err := openDir(unix.AT_FDCWD, path.Dir(mount.Source))
	if err != nil {
		return nil, err
	}
	defer unix.Close(parent)
	name, flags := path.Base(mount.Source), unix.O_RDONLY
	st, err := statAt(parent, name)
	switch {
	case err != nil:
		return nil, err
	case st.kind() == unix.S_IFREG && mount.Writable:
		flags = unix.O_RDWR
	case st.kind() != unix.S_IFREG && st.kind() != unix.S_IFDIR:
		return nil, msg.WithHint(errors.New("it is not a file or a directory"), "a socket cannot be shared with a virtual machine: use --host-port")
	}
	fd, err := openAt(parent, name, flags, st)
	if err != nil {
		return nil, err
	}
	sh := &share{number: len(s.shares), target: mount.Target, fd: fd, rules: &rule{}, covered: map[identity]guardLevel{}}
	if !mount.Writable {
		sh.rules.level = protected
	}
	sh.root = s.add(sh, st)
	s.shares = append(s.shares, sh)
	return sh, nil
}

// masksForOvermounts returns a mask for each path in the share that another mount covers. Root in the guest can
// unmount that mount, and must not see what is under it.
func (sh *share) masksForOvermounts(m layout.Mount, all []layout.Mount) (covers []layout.Cover) {
	for _, other := range all {
		inside, ok := strings.CutPrefix(other.Target, m.Target+"/")
		between := func(o layout.Mount) bool {
			return strings.HasPrefix(o.Target, m.Target+"/") && strings.HasPrefix(other.Target, o.Target+"/")
		}
		if !ok || m.Private || other.Kind == layout.Symlink || slices.ContainsFunc(all, between) {
			continue
		}
		if _, err := sh.stat(path.Split(inside)); err == nil {
			covers = append(covers, layout.Cover{Path: inside, Guard: layout.Mask})
		}
	}
	return covers
}

// stat returns the attributes of a name in dir, which is a path relative to the share.
func (sh *share) stat(dir, name string) (stat, error) {
	fd, err := openDir(sh.fd, "./"+dir)
	if err != nil {
		return stat{}, err
	}
	defer unix.Close(fd)
	return statAt(fd, name)
}
