// Package replica keeps the gate's copy of a workspace in step with the one that a sandbox has on a disk of its own:
// in a pod, a container engine's volume or a virtual machine. Where the sandbox is on another machine, it does the same
// for the home and the shares. Start with [Replica.Sync].
//
// It only carries files. The gate, which works on the host's side of it, judges what reaches the user's own.
//
// Each end lists its side once, and from then on looks at what inotify reports. The host compares both with what they had
// when they last agreed, and decides. The sandbox's listing and content are hostile: no link is followed, no covered path
// is changed, and a path that has changed on the host since it was listed is not written. No git command is run.
package replica

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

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
	// Carries says which ignored files of a Project travel, and Own names directories that never do.
	Carries Carrying
	Own     []string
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

// A Replica is the host's end. Only Follow may be called while another method runs.
type Replica struct {
	// Secret, if set before the first sync, reports whether a path in a Project is left out unless git tracks it.
	Secret func(path string) bool

	dir      string
	trees    []*tree
	listener *listener
}

// New returns the host's end for these trees. It keeps what both sides had in dir. The caller must Close it.
func New(dir string, trees []Tree) *Replica {
	r := &Replica{dir: dir, listener: newListener()}
	for _, t := range trees {
		r.trees = append(r.trees, newTree(t, r))
	}
	return r
}

// Close stops listening for changes.
func (r *Replica) Close() { r.listener.close() }

// Copied returns those of the covers whose paths the sandbox has been given.
func (r *Replica) Copied(source string, covers []layout.Cover) []layout.Cover {
	t := r.trees[slices.IndexFunc(r.trees, func(t *tree) bool { return t.Source == source })]
	return slices.DeleteFunc(slices.Clone(covers), func(c layout.Cover) bool { return t.far[c.Path].kind == absent })
}

// Follow calls changed, one call at a time, whenever either side may have changed. stream leads to a [Server], and is closed.
// It returns when that or ctx ends.
func (r *Replica) Follow(ctx context.Context, stream io.ReadWriteCloser, changed func()) {
	defer stream.Close()
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		w := newWire(stream, stream)
		w.number(protocol)
		w.putCount(opAwait)
		for w.flush() == nil && w.flag() {
			r.listener.signal()
		}
	}()
	for {
		select {
		case <-r.listener.heard:
			changed()
		case <-ctx.Done():
			return
		}
	}
}
