// Package replica keeps copies of the host's trees in a sandbox on another machine, and brings its changes back.
// Start with [Replica.Sync].
//
// The host lists both sides, compares each with what they had when they last agreed, and decides. The sandbox's listing
// and content are hostile: no link is followed, no covered path is changed, and a path that has changed on the host
// since it was listed is not written. No git command is run on either side.
//
// The host's side of a workspace is the gate's copy of it, so it is the gate that judges what reaches the user's files.
package replica

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/regular"
)

// baseFormat is the first byte of a stored base.
const baseFormat = 1

// A Tree is a directory or a file of the host's.
type Tree struct {
	// Source is a real path. It names the tree on both sides, and git's files refer to the tree by it.
	Source string
	// Dir, if set, is the directory that is read and written in place of Source. It is on the file system of the Replica's.
	Dir    string
	IsFile bool
	// Writable has the sandbox's changes come back.
	Writable bool
	// Covers say what never leaves the host, and what is never changed there.
	Covers []layout.Cover
	// Ignores, in the syntax of .gitignore, says what is copied in neither direction.
	Ignores string
	// Project adds git's own rules of what is ignored. Git says that Source is a git directory.
	Project, Git bool
	// CarriesIgnored has the ignored files of a Project travel too, except those of dependency and build directories.
	// A pod of the first release does not know it.
	CarriesIgnored bool
}

func (t Tree) name() string {
	sum := sha256.Sum256([]byte(t.Source))
	return hex.EncodeToString(sum[:8])
}

// Copy returns where the tree is, below the directory of a [Server].
func (t Tree) Copy() string {
	if t.IsFile {
		return t.name() + "/" + filepath.Base(t.Source)
	}
	return t.name()
}

// A Replica is the host's end. It is not safe for concurrent use.
type Replica struct {
	// Dir keeps what both sides had. Its name is also in that of the sandbox's version of a file.
	Dir   string
	Trees []Tree
	// Secret, if set, reports whether a path in a Project is left out unless git tracks it.
	Secret func(path string) bool

	// tracked has a scope's for each tree, to save the round in which they are found.
	tracked map[string]map[string]bool
	// unread has, for each tree, the host's paths that the user knows to be left out.
	unread map[string]map[string]bool
}

// Copied returns those of the covers whose paths the sandbox has been given.
func (r *Replica) Copied(t Tree, covers []layout.Cover) ([]layout.Cover, error) {
	if len(covers) == 0 {
		return nil, nil
	}
	b, err := r.load(t)
	return slices.DeleteFunc(slices.Clone(covers), func(c layout.Cover) bool { return b[c.Path].far.kind == absent }), err
}

func (r *Replica) load(t Tree) (base, error) {
	b := base{}
	f, err := os.Open(filepath.Join(r.Dir, t.name()))
	if errors.Is(err, fs.ErrNotExist) {
		return b, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	w := newWire(f, nil)
	if format := w.number(math.MaxUint8); format > baseFormat {
		return nil, fmt.Errorf("%s was written by a newer paddock", f.Name())
	}
	for n := w.count(math.MaxInt32); n > 0 && w.err == nil; n-- {
		path, p := w.path(), pair{near: w.version()}
		if p.far = p.near; w.flag() {
			p.far = w.version()
		}
		for _, field := range p.stamp.fields() {
			*field = w.number(math.MaxUint64)
		}
		b[path] = p
	}
	if w.err != nil {
		// With no base every difference is a conflict, and nothing is removed.
		return base{}, nil
	}
	return b, nil
}

func (s *stamp) fields() [4]*uint64 { return [...]*uint64{&s.inode, &s.size, &s.modified, &s.changed} }

func (r *Replica) save(t Tree, b base) error {
	var data bytes.Buffer
	w := newWire(nil, &data)
	w.putNumber(baseFormat)
	w.putCount(len(b))
	for path, p := range b {
		w.putText(path)
		w.putVersion(p.near)
		if w.putFlag(p.far != p.near); p.far != p.near {
			w.putVersion(p.far)
		}
		for _, field := range p.stamp.fields() {
			w.putNumber(*field)
		}
	}
	return errors.Join(w.flush(), regular.Cache(filepath.Join(r.Dir, t.name()), data.Bytes()))
}
