package bwrap

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/guest/rootfs"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A piece is one mount or link that bubblewrap is to make.
type piece struct {
	layout.Mount
	// source is what a Bind shows.
	source rootfs.Found
	guard  layout.Guard
	// kept marks a guard without which the sandbox must not go on. One in a private Bind has none of the user's files beneath it.
	kept bool
	// sealed makes a Tmpfs read-only once it is filled.
	sealed bool
}

// A tree is a layout in bubblewrap's terms. Bubblewrap follows links and makes whatever target is missing,
// so each target in one of the host's directories is looked at first, following none.
type tree struct {
	pieces map[string]piece // by target
	pins   map[string]bool
	// emptyFile and emptyDir are what masks show.
	emptyFile, emptyDir string
	// overLinks are files whose place a link has, in a read-only directory.
	overLinks []piece
}

// plan works out the pieces. It writes only to private Binds, and to dir, which no sandbox sees.
func plan(mounts []layout.Mount, dir string) (*tree, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	t := &tree{pieces: map[string]piece{}, pins: map[string]bool{}, emptyFile: dir + "/empty/file", emptyDir: dir + "/empty/dir"}
	if err := errors.Join(os.MkdirAll(t.emptyDir, 0o755), os.WriteFile(t.emptyFile, nil, 0o644)); err != nil { //nolint:gosec // it is empty
		return nil, err
	}
	for _, m := range rootfs.Ordered(mounts) {
		if err := t.add(piece{Mount: m}); err != nil && !m.Optional {
			return nil, fmt.Errorf("placing %s in the sandbox: %w", m.Target, err)
		} else if err != nil {
			continue
		}
		for _, c := range strongest(m.Covers) {
			if err := t.cover(m, c); err != nil {
				return nil, fmt.Errorf("guarding %s: %w", path.Join(m.Target, c.Path), err)
			}
		}
	}
	for _, p := range t.overLinks {
		if err := t.replaceLink(p); err != nil {
			return nil, fmt.Errorf("placing %s in the sandbox: %w", p.Target, err)
		}
	}
	return t, nil
}

// strongest puts parents first, and keeps the strongest of the covers on each path.
func strongest(covers []layout.Cover) []layout.Cover {
	order := []layout.Guard{layout.Mask, layout.Protect, layout.Pin}
	covers = slices.Clone(covers)
	slices.SortFunc(covers, func(a, b layout.Cover) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), slices.Index(order, a.Guard)-slices.Index(order, b.Guard))
	})
	return slices.CompactFunc(covers, func(a, b layout.Cover) bool { return a.Path == b.Path })
}

// holder returns the deepest piece above target, or the zero piece for the root.
func (t *tree) holder(target string) piece {
	for dir := path.Dir(target); dir != "/"; dir = path.Dir(dir) {
		if p, ok := t.pieces[dir]; ok {
			return p
		}
	}
	return piece{}
}

// onHost returns the host's path of a target in a Bind.
func (p piece) onHost(target string) string { return p.Source + strings.TrimPrefix(target, p.Target) }

// put adds a piece, in place of whatever it would hide.
func (t *tree) put(p piece) {
	hidden := func(target string) bool { return host.Within(p.Target, target) }
	maps.DeleteFunc(t.pieces, func(target string, _ piece) bool { return hidden(target) })
	maps.DeleteFunc(t.pins, func(target string, _ bool) bool { return hidden(target) })
	t.pieces[p.Target] = p
}

func (t *tree) add(p piece) (err error) {
	if p.Kind == layout.Bind {
		if p.source, err = rootfs.Look(p.Source); err == nil && p.source.Type == unix.S_IFLNK {
			err = unix.ELOOP
		}
		if err != nil {
			return &fs.PathError{Op: "open", Path: p.Source, Err: err}
		}
	}
	holder := t.holder(p.Target)
	switch holder.Kind {
	case layout.Symlink, layout.File:
		return fmt.Errorf("%s is in the way", holder.Target)
	case layout.Bind:
		if place, err := t.makeRoom(holder, p); !place {
			return err
		}
	}
	// What lies over a mask does the mask's work.
	if t.pieces[p.Target].guard == layout.Mask {
		p.guard, p.kept = layout.Mask, t.pieces[p.Target].kept
	}
	t.put(p)
	return nil
}

// makeRoom reports whether p is to be placed now. If so, bubblewrap will have nothing to make in the host's directories.
func (t *tree) makeRoom(holder, p piece) (place bool, err error) {
	isDir := p.Kind == layout.Tmpfs || p.source.Type == unix.S_IFDIR
	found, err := rootfs.Look(holder.onHost(p.Target))
	isLink := err == nil && found.Type == unix.S_IFLNK
	switch {
	case p.Kind == layout.Symlink && isLink && found.Link == p.Source:
		return false, nil
	case p.Kind != layout.Symlink && err == nil && !isLink && isDir == (found.Type == unix.S_IFDIR):
		return true, nil
	case holder.Private:
		inner := p.Mount
		inner.Target = strings.TrimPrefix(p.Target, holder.Target)
		err := rootfs.MakeRoom(holder.Source, inner, isDir)
		return err == nil && p.Kind != layout.Symlink, err
	case isLink && !isDir && p.Kind != layout.Symlink && !holder.Writable:
		t.overLinks = append(t.overLinks, p)
		return false, nil
	case !errors.Is(err, unix.ENOENT):
		return false, cmp.Or(err, errors.New("something else is in the way"))
	case holder.Writable || p.Optional:
		return false, rootfs.NoPlace(holder.Mount)
	}
	err = t.unfold(holder, p.Target)
	return err == nil, err
}

// replaceLink places a file where the link at its target leads, if that is in a directory of the sandbox's own.
// So /etc/resolv.conf, which is a link into /run on many systems, does not cost a mount for each entry of /etc.
func (t *tree) replaceLink(p piece) error {
	holder := t.holder(p.Target)
	if holder.Kind != layout.Bind { // it was unfolded for another
		t.put(p)
		return nil
	}
	found, err := rootfs.Look(holder.onHost(p.Target))
	if err != nil {
		return err
	}
	end := path.Clean(found.Link)
	if !path.IsAbs(end) {
		end = path.Join(path.Dir(p.Target), end)
	}
	if _, taken := t.pieces[end]; !taken && t.holder(end).Kind == layout.Tmpfs {
		p.Target = end
	} else if err := t.unfold(holder, p.Target); err != nil {
		return err
	}
	t.put(p)
	return nil
}

// unfold makes room for target in a read-only Bind, by showing the deepest directory on the way entry by entry.
func (t *tree) unfold(holder piece, target string) error {
	dir := path.Dir(target)
	entries, err := os.ReadDir(holder.onHost(dir))
	for errors.Is(err, fs.ErrNotExist) && dir != holder.Target {
		dir = path.Dir(dir)
		entries, err = os.ReadDir(holder.onHost(dir))
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		at := path.Join(dir, entry.Name())
		p := piece{Mount: layout.Mount{Kind: layout.Bind, Source: holder.onHost(at), Target: at}}
		if _, taken := t.pieces[at]; taken {
			continue
		} else if p.source, err = rootfs.Look(p.Source); err != nil {
			return err
		} else if p.source.Type == unix.S_IFLNK {
			p.Kind, p.Source = layout.Symlink, p.source.Link
		}
		t.pieces[at] = p
	}
	t.pieces[dir] = piece{Mount: layout.Mount{Kind: layout.Tmpfs, Target: dir}, sealed: true}
	return nil
}

func (t *tree) cover(m layout.Mount, c layout.Cover) error {
	target := path.Join(m.Target, c.Path)
	holder := t.holder(target)
	if holder.guard == layout.Mask && holder.Target != m.Target || c.Guard != layout.Mask && !holder.Writable {
		return nil // it is hidden, or read-only, already
	}
	p := piece{Mount: layout.Mount{Kind: layout.Bind, Source: path.Join(m.Source, c.Path), Target: target}, guard: c.Guard, kept: !m.Private}
	found, err := rootfs.Look(p.Source)
	switch {
	case err != nil:
		return msg.WithHint(err, "if the path was being changed just now, run the command again")
	case found.Type == unix.S_IFLNK && c.Guard == layout.Mask:
		return nil // what it leads to has a mask of its own, or is not inside
	case found.Type == unix.S_IFLNK:
		return msg.WithHint(unix.ELOOP, "if the path was being changed just now, run the command again")
	case c.Guard == layout.Pin:
		t.pins[target] = true
		return nil
	case c.Guard == layout.Mask:
		if p.Source = t.emptyFile; found.Type == unix.S_IFDIR {
			p.Source = t.emptyDir
		}
		if found, err = rootfs.Look(p.Source); err != nil {
			return err
		}
	case c.Guard != layout.Protect:
		return errors.New("unknown guard")
	}
	p.source = found
	t.pieces[target] = p
	return nil
}
