// Package replica keeps the gate's copy of a workspace in step with the copy that a sandbox has on its own disk: in a
// pod, a container engine's volume or a virtual machine. If the sandbox is on another machine, the package does the same
// for the home and the shares. It only carries files. The gate then checks what may reach the user's own files.
//
// The two sides are called host and sandbox. A [Replica] is the host's end, and a [Server] is the sandbox's. Each end
// lists its side once, and afterwards looks only at what inotify reports. The host compares both listings with "the base",
// which is what they held when they last agreed, and makes every decision.
//
// Start with [Replica.Sync] in sync.go. One round lists both sides (scan.go, list.go), decides what goes where
// (merge.go), and writes the changes (apply.go). wire.go has the protocol.
//
// The sandbox's listing and content are hostile. No link is followed, no covered path is changed, and a path that has
// changed on the host since it was listed is not written. No git command is run.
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

// A Tree is a directory or a file on the host that is synced with the sandbox.
type Tree struct {
	// Source is a real path. It names the tree on both sides, and git's files refer to the tree by it.
	Source string
	// Dir, if set, is the directory that is read and written in place of Source. It must be on the same file system as the Replica's directory.
	Dir    string
	IsFile bool
	// Writable says that the sandbox's changes are carried back to the host.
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

// name returns the name of the tree's directory in the sandbox, and of its base on the host.
func (t Tree) name() string {
	sum := sha256.Sum256([]byte(t.Source))
	return hex.EncodeToString(sum[:8])
}

// Copy returns the path of the tree's copy, relative to the directory of a [Server].
func (t Tree) Copy() string {
	if t.IsFile {
		return t.name() + "/" + filepath.Base(t.Source)
	}
	return t.name()
}

// A Replica is the host's end of the sync. Only Follow may be called while another method runs.
type Replica struct {
	// Secret, if set before the first sync, reports whether a path in a Project is left out unless git tracks it.
	Secret func(path string) bool

	dir     string
	trees   []*treeState
	watcher *changeWatcher
}

// New returns the host's end for the given trees. It stores their bases in dir. The caller must Close it.
func New(dir string, trees []Tree) *Replica {
	r := &Replica{dir: dir, watcher: newChangeWatcher()}
	for _, t := range trees {
		r.trees = append(r.trees, newTree(t, r))
	}
	return r
}

// Close stops listening for changes.
func (r *Replica) Close() { r.watcher.close() }

// Copied returns those of the covers whose paths exist in the sandbox's copy of the tree at source.
func (r *Replica) Copied(source string, covers []layout.Cover) []layout.Cover {
	tree := r.trees[slices.IndexFunc(r.trees, func(tree *treeState) bool { return tree.Source == source })]
	return slices.DeleteFunc(slices.Clone(covers), func(c layout.Cover) bool { return tree.sandbox[c.Path].kind == kindAbsent })
}

// Follow calls changed, one call at a time, whenever either side may have changed. stream must lead to a [Server].
// Follow returns when the stream or ctx ends, and closes the stream.
func (r *Replica) Follow(ctx context.Context, stream io.ReadWriteCloser, changed func()) {
	defer stream.Close()
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		conn := newWire(stream, stream)
		conn.readNumber(protocol)
		conn.putCount(opAwait)
		for conn.flush() == nil && conn.readFlag() {
			r.watcher.signal()
		}
	}()
	for {
		select {
		case <-r.watcher.changed:
			changed()
		case <-ctx.Done():
			return
		}
	}
}
