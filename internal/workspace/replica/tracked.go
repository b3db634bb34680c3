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

// maxGitBytes bounds the bytes of git's files that one look reads.
const maxGitBytes = 512 << 20

// gitReader returns a function that reads an absolute path in the innermost tree that holds it.
// A sandbox can write where a git directory is, so no other place is read.
func (r *Replica) gitReader() func(path string, limit int64) ([]byte, error) {
	room := int64(maxGitBytes)
	return func(path string, limit int64) ([]byte, error) {
		var in *tree
		for _, t := range r.trees {
			if t.open && !t.IsFile && host.Within(t.Source, path) && (in == nil || len(t.Source) > len(in.Source)) {
				in = t
			}
		}
		if in == nil {
			return nil, fs.ErrNotExist
		}
		data, err := safefs.ReadFile(in.near.open, strings.TrimPrefix(path[len(in.Source):], "/"), min(limit, room))
		room -= int64(len(data))
		return data, err
	}
}

// mayWiden reports whether a change to one of these paths could have the index name a path that is left out.
func (t *tree) mayWiden(paths pathSet) bool {
	for path := range paths {
		if t.near.role(path) == index || t.near.seen[path].kind == ignored || t.far[path].kind == ignored {
			return true
		}
	}
	return false
}

// widen adds to a project's scope the ignored paths that the host's index names, and reports whether there were any.
func (r *Replica) widen(t *tree) (widened bool) {
	if !t.Project || !t.open {
		return false
	}
	skipped, tops := map[string]bool{}, []string{""}
	for _, side := range []listing{t.near.seen, t.far} {
		for path, e := range side {
			if dir, name := safefs.Split(path); e.kind == ignored {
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
		for _, name := range git.FindWorktree(filepath.Join(t.Source, top), read).Tracked() {
			path, hidden := safefs.Join(top, name), false
			for above := path; above != "" && !hidden; above, _ = safefs.Split(above) {
				hidden = skipped[above]
			}
			for ; hidden && validPath(path) && !t.near.tracked[path] && len(t.near.tracked) < maxEntries; path, _ = safefs.Split(path) {
				t.near.tracked[path], widened = true, true
			}
		}
	}
	return widened
}
