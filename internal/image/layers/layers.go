// Package layers flattens the layers of an untrusted image into one file system. It needs no privileges. Start reading
// at [New].
//
// Names are resolved in a tree in memory, while file contents go to numbered files. Only the finished tree is written
// to disk. Each name is created once, in a directory that was just created, so the kernel never follows a symlink from
// a layer.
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
	// These three limits are the same as in Linux.
	maxName  = 255
	maxPath  = 4095
	maxLinks = 40

	// A layer uses these names to delete one file of earlier layers, or everything that they put in a directory.
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// Limits bounds the total of all layers of an image, including files that later layers delete.
type Limits struct {
	Bytes   int64 // This is the size of the files' contents.
	Entries int64
	Text    int64 // This is the size of the paths, symlink targets and attributes, which are held in memory.
}

// A Tree is the file system that results from the layers applied so far.
type Tree struct {
	dir          string
	limits, used Limits
	root         *node
	layer        int
	buffer       []byte
}

// A node is a name in the tree. Its strings are cloned, because a string from a tar header can keep a mebibyte of
// memory alive.
type node struct {
	*inode
	children map[string]*node
	// touchedBy is the last layer that created this node or something below it. emptiedBy is the last layer that hid
	// its children.
	touchedBy, emptiedBy int
}

// An inode holds the attributes of a file. Hard links share one.
type inode struct {
	kind     byte
	mode     int64
	uid, gid int
	modified time.Time
	target   string
	attrs    map[string]string
	// content is the name of a regular file's content in the spool directory.
	content string
	size    int64
	// path is the first name under which the file was written to the list of entries.
	path string
}

// New creates dir, which must not exist, and returns an empty tree that is stored there.
func New(dir string, limits Limits) (*Tree, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	t := &Tree{dir: dir, limits: limits, root: impliedDir(), buffer: make([]byte, 256<<10)}
	return t, os.Mkdir(filepath.Join(dir, spoolName), 0o700)
}

// impliedDir returns a directory that a path needs, but that has no tar entry of its own.
func impliedDir() *node {
	return &node{inode: &inode{kind: tar.TypeDir, mode: 0o755, modified: time.Unix(0, 0)}, children: map[string]*node{}}
}

// Apply adds the next layer, which is an uncompressed tar archive. After an error the tree must be discarded.
func (t *Tree) Apply(layer io.Reader) error {
	t.layer++
	archive := tar.NewReader(layer)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := t.add(header, archive); err != nil {
			return fmt.Errorf("%q: %w", msg.Clip(header.Name), err)
		}
	}
}

// charge adds to the resources used, or fails if that would exceed a limit.
func (t *Tree) charge(more Limits) error {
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

// add applies one tar entry.
func (t *Tree) add(header *tar.Header, content io.Reader) error {
	cost := Limits{Entries: 1, Text: int64(len(header.Name) + len(header.Linkname))}
	for key, value := range header.PAXRecords {
		cost.Text += int64(len(key) + len(value))
	}
	if err := t.charge(cost); err != nil || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	parents, name, err := splitPath(header.Name)
	if err != nil {
		return err
	}
	if strings.Contains("/"+parents, "/"+whiteoutPrefix) {
		return nil // This is bookkeeping data of aufs.
	}
	isWhiteout := strings.HasPrefix(name, whiteoutPrefix)
	// Deleting a file must not create its parents.
	createParents := !isWhiteout || name == opaqueMarker
	dir, err := t.walk(parents, createParents)
	switch {
	case err != nil || dir == nil:
		return err
	case name == opaqueMarker:
		t.hideChildren(dir)
		return nil
	case isWhiteout:
		t.hide(dir, strings.TrimPrefix(name, whiteoutPrefix))
		return nil
	case name == "." && header.Typeflag != tar.TypeDir:
		return errors.New("the root is not a directory")
	}
	created, err := t.newInode(header, content)
	if err != nil {
		return err
	}
	old := dir.children[name]
	switch {
	case created == nil:
		delete(dir.children, name)
	case name == ".":
		dir.inode = created
	case created.kind != tar.TypeDir:
		dir.children[strings.Clone(name)] = &node{inode: created, touchedBy: t.layer}
	case old != nil && old.kind == tar.TypeDir:
		old.inode = created
		old.touchedBy = t.layer
	default:
		dir.children[strings.Clone(name)] = &node{inode: created, touchedBy: t.layer, children: map[string]*node{}}
	}
	return nil
}

// splitPath cleans a path from a layer, and splits off its last element.
func splitPath(name string) (parents, base string, err error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	parents, base = path.Split(name)
	switch {
	case name == ".." || strings.HasPrefix(name, "../"):
		return "", "", errors.New("the path leads out of the image")
	case len(name) > maxPath || len(base) > maxName:
		return "", "", errors.New("the path is too long")
	}
	return parents, base, nil
}

// walk resolves the directory at the path rest, following symlinks as if the tree were the root. If create is true, it
// creates missing directories. Otherwise it returns nil if one is missing.
func (t *Tree) walk(rest string, create bool) (*node, error) {
	stack := []*node{t.root}
	links := 0
	for rest != "" {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		dir := stack[len(stack)-1]
		next := dir.children[name]
		switch {
		case name == "" || name == ".":
			continue
		case name == "..":
			stack = stack[:max(1, len(stack)-1)]
			continue
		case next != nil && next.kind == tar.TypeSymlink:
			links++
			if links > maxLinks {
				return nil, errors.New("the path leads through too many links")
			}
			if err := t.charge(Limits{Text: int64(len(next.target))}); err != nil {
				return nil, err
			}
			if path.IsAbs(next.target) {
				stack = stack[:1]
			}
			rest = next.target + "/" + rest
			continue
		case len(stack) > maxDepth:
			return nil, fmt.Errorf("the path is over %d directories deep", maxDepth)
		case next != nil && next.kind == tar.TypeDir:
		case !create:
			return nil, nil
		case len(name) > maxName || strings.HasPrefix(name, whiteoutPrefix):
			return nil, errors.New("no directory can have that name")
		default:
			if err := t.charge(Limits{Entries: 1}); err != nil {
				return nil, err
			}
			next = impliedDir()
			dir.children[strings.Clone(name)] = next
		}
		stack = append(stack, next)
		if create {
			next.touchedBy = t.layer
		}
	}
	return stack[len(stack)-1], nil
}

// hide removes what earlier layers have put at name. A whiteout never hides entries of its own layer, whether they come
// before or after it.
func (t *Tree) hide(dir *node, name string) {
	if child := dir.children[name]; child == nil || child.touchedBy < t.layer {
		delete(dir.children, name)
	} else {
		t.hideChildren(child)
	}
}

// hideChildren removes what earlier layers have put in dir.
func (t *Tree) hideChildren(dir *node) {
	if dir.emptiedBy < t.layer {
		dir.emptiedBy = t.layer
		for name := range dir.children {
			t.hide(dir, name)
		}
	}
}

// newInode returns the inode for a tar entry. It returns nil for a device or a FIFO, because every wall provides its
// own /dev.
func (t *Tree) newInode(header *tar.Header, content io.Reader) (*inode, error) {
	if min(header.Uid, header.Gid) < 0 || max(header.Uid, header.Gid) >= math.MaxUint32 {
		return nil, errors.New("the owner is out of range")
	}
	seconds := min(max(header.ModTime.Unix(), 0), math.MaxUint32)
	created := &inode{kind: header.Typeflag, mode: header.Mode & 0o7777, uid: header.Uid, gid: header.Gid, modified: time.Unix(seconds, 0), attrs: keptXattrs(header)}
	switch header.Typeflag {
	case tar.TypeDir:
		return created, nil
	case tar.TypeSymlink:
		created.target = strings.Clone(header.Linkname)
		if created.target == "" || len(created.target) > maxPath {
			return nil, errors.New("the link's target is empty or too long")
		}
		return created, nil
	case tar.TypeLink:
		return t.hardLinkTarget(header.Linkname)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		created.kind = tar.TypeReg
		created.size = header.Size
		created.content = strconv.FormatInt(t.used.Entries, 10)
		return created, t.spool(created, content)
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		return nil, nil
	}
	return nil, fmt.Errorf("the kind of file, %q, is unknown", header.Typeflag)
}

// keptXattrs returns the PAX records for file capabilities and user attributes. Other extended attributes are dropped,
// because they could influence an overlay or a security module.
func keptXattrs(h *tar.Header) (kept map[string]string) {
	for key, value := range h.PAXRecords {
		name, ok := strings.CutPrefix(key, "SCHILY.xattr.")
		isUserAttr := strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")
		if ok && (name == "security.capability" || isUserAttr) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[strings.Clone(key)] = strings.Clone(value)
		}
	}
	return kept
}

// hardLinkTarget returns the inode that a hard link refers to.
func (t *Tree) hardLinkTarget(target string) (*inode, error) {
	parents, name, err := splitPath(target)
	if err != nil {
		return nil, err
	}
	const createParents = false
	dir, err := t.walk(parents, createParents)
	if err != nil {
		return nil, err
	}
	if dir == nil || dir.children[name] == nil || dir.children[name].kind == tar.TypeDir {
		return nil, errors.New("the hard link leads to no file of the image")
	}
	other := dir.children[name].inode
	// Each additional name repeats the symlink target and the attributes in the list of entries.
	cost := Limits{Text: int64(len(other.target))}
	for key, value := range other.attrs {
		cost.Text += int64(len(key) + len(value))
	}
	return other, t.charge(cost)
}

// spool writes a regular file's content to the spool directory.
func (t *Tree) spool(file *inode, content io.Reader) error {
	if err := t.charge(Limits{Bytes: file.size}); err != nil {
		return err
	}
	out, err := os.OpenFile(filepath.Join(t.dir, spoolName, file.content), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{out}, content, t.buffer) // Hiding ReadFrom keeps the File from allocating its own buffer.
	return errors.Join(err, out.Chmod(os.FileMode(file.mode&0o777|0o600)), out.Close())
}
