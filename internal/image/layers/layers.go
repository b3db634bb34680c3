// Package layers flattens the layers of an image, whose every byte is hostile. It needs no privileges.
//
// Start with New. Names are resolved in a tree in memory, while contents go to numbered files. Only the finished tree is
// written out, each name once and into a directory that was just made, so the kernel never follows a layer's link.
package layers

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	maxDepth = 128
	// These three are Linux's.
	maxName  = 255
	maxPath  = 4095
	maxLinks = 40

	whiteout = ".wh."
	opaque   = ".wh..wh..opq"
)

// Limits bound all the layers of an image together, with what later ones delete.
type Limits struct {
	Bytes   int64 // of files
	Entries int64
	Text    int64 // of paths, link targets and attributes, which are held in memory
}

// A Tree is the file system that the layers so far add up to.
type Tree struct {
	dir          string
	limits, used Limits
	root         *node
	layer        int
	buffer       []byte
}

// A node is a name in the tree. Its strings are clones: a header's own could each keep a mebibyte alive.
type node struct {
	*inode
	children map[string]*node
	// touched is the last layer that made it or something below it, and emptied the last that hid what it held.
	touched, emptied int
}

// An inode is shared by hard links.
type inode struct {
	kind     byte
	mode     int64
	uid, gid int
	modified time.Time
	target   string
	attrs    map[string]string
	// content names a regular file in the spool.
	content string
	size    int64
	// path is the first name under which it was written out.
	path string
}

// New starts a tree in a directory that does not exist yet.
func New(dir string, limits Limits) (*Tree, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	t := &Tree{dir: dir, limits: limits, root: impliedDir(), buffer: make([]byte, 256<<10)}
	return t, os.Mkdir(filepath.Join(dir, spoolName), 0o700)
}

func impliedDir() *node {
	return &node{inode: &inode{kind: tar.TypeDir, mode: 0o755, modified: time.Unix(0, 0)}, children: map[string]*node{}}
}

// Apply adds the next layer, an uncompressed tar. After an error the tree is of no use.
func (t *Tree) Apply(layer io.Reader) error {
	t.layer++
	archive := tar.NewReader(layer)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := t.add(header, archive); err != nil {
			return fmt.Errorf("%q: %w", msg.Clip(header.Name), err)
		}
	}
}

func (t *Tree) spend(more Limits) error {
	switch {
	case more.Bytes > t.limits.Bytes-t.used.Bytes:
		return fmt.Errorf("the image holds over %d MiB", t.limits.Bytes>>20)
	case more.Entries > t.limits.Entries-t.used.Entries:
		return fmt.Errorf("the image holds over %d files", t.limits.Entries)
	case more.Text > t.limits.Text-t.used.Text:
		return fmt.Errorf("the image holds over %d MiB of names and attributes", t.limits.Text>>20)
	}
	t.used = Limits{t.used.Bytes + more.Bytes, t.used.Entries + more.Entries, t.used.Text + more.Text}
	return nil
}

func (t *Tree) add(h *tar.Header, content io.Reader) error {
	cost := Limits{Entries: 1, Text: int64(len(h.Name) + len(h.Linkname))}
	for key, value := range h.PAXRecords {
		cost.Text += int64(len(key) + len(value))
	}
	if err := t.spend(cost); err != nil || h.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	parents, name, err := split(h.Name)
	if err != nil {
		return err
	} else if strings.Contains("/"+parents, "/"+whiteout) {
		return nil // the bookkeeping of aufs
	}
	hides := strings.HasPrefix(name, whiteout)
	dir, err := t.walk(parents, !hides || name == opaque)
	switch {
	case err != nil || dir == nil:
		return err
	case name == opaque:
		t.empty(dir)
		return nil
	case hides:
		t.hide(dir, strings.TrimPrefix(name, whiteout))
		return nil
	case name == "." && h.Typeflag != tar.TypeDir:
		return errors.New("the root is not a directory")
	}
	made, err := t.inode(h, content)
	switch old := dir.children[name]; {
	case err != nil:
	case made == nil:
		delete(dir.children, name)
	case name == ".":
		dir.inode = made
	case made.kind != tar.TypeDir:
		dir.children[strings.Clone(name)] = &node{inode: made, touched: t.layer}
	case old != nil && old.kind == tar.TypeDir:
		old.inode, old.touched = made, t.layer
	default:
		dir.children[strings.Clone(name)] = &node{inode: made, touched: t.layer, children: map[string]*node{}}
	}
	return err
}

func split(name string) (parents, base string, err error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	switch parents, base = path.Split(name); {
	case name == ".." || strings.HasPrefix(name, "../"):
		return "", "", errors.New("the path leads out of the image")
	case len(name) > maxPath || len(base) > maxName:
		return "", "", errors.New("the path is too long")
	}
	return parents, base, nil
}

// walk finds a directory as a process would whose root is the tree. Unless it may create one, it returns nil for none.
func (t *Tree) walk(rest string, create bool) (*node, error) {
	trail, links := []*node{t.root}, 0
	for rest != "" {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		dir := trail[len(trail)-1]
		next := dir.children[name]
		switch {
		case name == "" || name == ".":
			continue
		case name == "..":
			trail = trail[:max(1, len(trail)-1)]
			continue
		case next != nil && next.kind == tar.TypeSymlink:
			if links++; links > maxLinks {
				return nil, errors.New("the path leads through too many links")
			} else if err := t.spend(Limits{Text: int64(len(next.target))}); err != nil {
				return nil, err
			} else if path.IsAbs(next.target) {
				trail = trail[:1]
			}
			rest = next.target + "/" + rest
			continue
		case len(trail) > maxDepth:
			return nil, fmt.Errorf("the path is over %d directories deep", maxDepth)
		case next != nil && next.kind == tar.TypeDir:
		case !create:
			return nil, nil
		case len(name) > maxName || strings.HasPrefix(name, whiteout):
			return nil, errors.New("no directory can have that name")
		default:
			if err := t.spend(Limits{Entries: 1}); err != nil {
				return nil, err
			}
			next = impliedDir()
			dir.children[strings.Clone(name)] = next
		}
		if trail = append(trail, next); create {
			next.touched = t.layer
		}
	}
	return trail[len(trail)-1], nil
}

// hide removes what earlier layers put under a name. A whiteout never hides its own layer, whichever comes first.
func (t *Tree) hide(dir *node, name string) {
	if child := dir.children[name]; child == nil || child.touched < t.layer {
		delete(dir.children, name)
	} else {
		t.empty(child)
	}
}

func (t *Tree) empty(dir *node) {
	if dir.emptied < t.layer {
		dir.emptied = t.layer
		for name := range dir.children {
			t.hide(dir, name)
		}
	}
}

// inode returns nil for a device or a pipe. Every wall brings its own /dev.
func (t *Tree) inode(h *tar.Header, content io.Reader) (*inode, error) {
	if min(h.Uid, h.Gid) < 0 || max(h.Uid, h.Gid) >= math.MaxUint32 {
		return nil, errors.New("the owner is out of range")
	}
	seconds := min(max(h.ModTime.Unix(), 0), math.MaxUint32)
	made := &inode{kind: h.Typeflag, mode: h.Mode & 0o7777, uid: h.Uid, gid: h.Gid, modified: time.Unix(seconds, 0), attrs: attributes(h)}
	switch h.Typeflag {
	case tar.TypeDir:
		return made, nil
	case tar.TypeSymlink:
		if made.target = strings.Clone(h.Linkname); made.target == "" || len(made.target) > maxPath {
			return nil, errors.New("the link's target is empty or too long")
		}
		return made, nil
	case tar.TypeLink:
		return t.linked(h.Linkname)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		made.kind, made.size, made.content = tar.TypeReg, h.Size, strconv.FormatInt(t.used.Entries, 10)
		return made, t.spool(made, content)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		return nil, nil
	}
	return nil, fmt.Errorf("the kind of file, %q, is unknown", h.Typeflag)
}

// attributes keeps a file's capabilities and the user's own. Others would steer an overlay or a security module.
func attributes(h *tar.Header) (kept map[string]string) {
	for key, value := range h.PAXRecords {
		name, ok := strings.CutPrefix(key, "SCHILY.xattr.")
		if ok && (name == "security.capability" || strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[strings.Clone(key)] = strings.Clone(value)
		}
	}
	return kept
}

func (t *Tree) linked(target string) (*inode, error) {
	parents, name, err := split(target)
	if err != nil {
		return nil, err
	}
	dir, err := t.walk(parents, false)
	if err != nil {
		return nil, err
	} else if dir == nil || dir.children[name] == nil || dir.children[name].kind == tar.TypeDir {
		return nil, errors.New("the hard link leads to no file of the image")
	}
	other := dir.children[name].inode
	// Each further name repeats these in the list of entries.
	cost := Limits{Text: int64(len(other.target))}
	for key, value := range other.attrs {
		cost.Text += int64(len(key) + len(value))
	}
	return other, t.spend(cost)
}

func (t *Tree) spool(file *inode, content io.Reader) error {
	if err := t.spend(Limits{Bytes: file.size}); err != nil {
		return err
	}
	out, err := os.OpenFile(filepath.Join(t.dir, spoolName, file.content), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{out}, content, t.buffer) // a File would bring a new buffer each time
	return errors.Join(err, out.Chmod(os.FileMode(file.mode&0o777|0o600)), out.Close())
}
