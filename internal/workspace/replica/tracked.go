package replica

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// maxGitBytes bounds the total size of the files that one gitReader reads.
const maxGitBytes = 512 << 20

// gitReader returns a function that reads an absolute path from the innermost tree that holds it. Paths outside the trees
// are not read, because a sandbox can write the files that say where a git directory is.
func (r *Replica) gitReader() func(path string, limit int64) ([]byte, error) {
	bytesLeft := int64(maxGitBytes)
	return func(path string, limit int64) ([]byte, error) {
		var in *treeState
		for _, tree := range r.trees {
			if tree.isOpen && !tree.IsFile && host.Within(tree.Source, path) && (in == nil || len(tree.Source) > len(in.Source)) {
				in = tree
			}
		}
		if in == nil {
			return nil, fs.ErrNotExist
		}
		data, err := safefs.ReadFile(in.host.open, strings.TrimPrefix(path[len(in.Source):], "/"), min(limit, bytesLeft))
		bytesLeft -= int64(len(data))
		return data, err
	}
}

// mayAddTracked reports whether, after a change to these paths, the index could name a path that is left out of the sync.
func (t *treeState) mayAddTracked(paths pathSet) bool {
	for path := range paths {
		if t.host.role(path) == roleIndex || t.host.seen[path].kind == kindIgnored || t.sandbox[path].kind == kindIgnored {
			return true
		}
	}
	return false
}

// addTrackedPaths adds to a project's scope the ignored paths that the host's index names, and reports whether there were any.
func (r *Replica) addTrackedPaths(tree *treeState) (added bool) {
	if !tree.Project || !tree.isOpen {
		return false
	}
	skipped, tops := map[string]bool{}, []string{""}
	for _, side := range []listing{tree.host.seen, tree.sandbox} {
		for path, e := range side {
			if dir, name := safefs.Split(path); e.kind == kindIgnored {
				skipped[path] = true
			} else if name == ".git" && dir != "" {
				tops = append(tops, dir)
			}
		}
	}
	if len(skipped) == 0 {
		return false
	}
	slices.Sort(tops)
	read := r.gitReader()
	for _, top := range slices.Compact(tops) {
		for _, name := range git.FindWorktree(filepath.Join(tree.Source, top), read).Tracked() {
			path, hidden := safefs.Join(top, name), false
			for above := path; above != "" && !hidden; above, _ = safefs.Split(above) {
				hidden = skipped[above]
			}
			if !hidden {
				continue
			}
			// Add the path and the directories above it, up to one that is there already.
			for validPath(path) && !tree.host.tracked[path] && len(tree.host.tracked) < maxEntries {
				tree.host.tracked[path] = true
				added = true
				path, _ = safefs.Split(path)
			}
		}
	}
	return added
}
